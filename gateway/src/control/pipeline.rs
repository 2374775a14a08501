//! The steps that every control command goes through, and the only caller of [`Command::run`].

use std::time::Duration;

use async_trait::async_trait;
use tokio::time::sleep;

use super::command::{Command, Context, ControlServices, Reply, Runner};
use super::entry::AuditEntry;
use super::gate::Gate;
use super::output::Console;
use super::shares::{CommandShares, Span};
use super::words::Words;
use crate::auth::Permit;
use crate::model::error::Error;
use crate::session::{ConnectionContext, Exit, SessionRequest};

/// How long a command that shows a main terminal has to reset the user's once its permit is
/// revoked. It notices by itself, and passes nothing on meanwhile.
const RESET_GRACE: Duration = Duration::from_millis(500);

/// One use of a command: who gave it, and on which channel.
pub struct Invocation<'a> {
    pub services: &'a ControlServices,
    pub runner: &'a dyn Runner,
    pub shares: &'a CommandShares,
    pub connection: &'a ConnectionContext,
    /// The permit to give control commands at all.
    pub login: &'a Permit,
    pub request: SessionRequest,
    pub console: &'a mut Console,
    pub entry: &'a mut AuditEntry,
}

/// A [`Command`] of any type.
#[async_trait]
pub trait AnyCommand: Send {
    fn add_audit_words(&self, words: &mut Words);

    async fn execute(self: Box<Self>, invocation: Invocation<'_>) -> Result<Exit, Error>;
}

#[async_trait]
impl<C: Command> AnyCommand for C {
    fn add_audit_words(&self, words: &mut Words) {
        self.audit_words(words);
    }

    async fn execute(self: Box<Self>, invocation: Invocation<'_>) -> Result<Exit, Error> {
        let progress = invocation.console.progress();
        progress
            .during(C::PROGRESS, execute(*self, invocation))
            .await
    }
}

async fn execute<C: Command>(command: C, invocation: Invocation<'_>) -> Result<Exit, Error> {
    let Invocation {
        services,
        runner,
        shares,
        connection,
        login,
        request,
        console,
        entry,
    } = invocation;
    let closed = console.channel().closed.clone();
    let span = command.span(console);

    let admitting = login.while_valid(async {
        let admission = shares.admit::<C>(login.user(), span).await?;
        let mut gate = Gate::new(
            &connection.identity,
            &services.sandboxes,
            &services.audit,
            entry,
        );
        Ok((admission, Box::pin(command.authorize(&mut gate)).await?))
    });
    let Some(admitted) = closed.run_until_cancelled(admitting).await else {
        return Ok(Exit::Abandoned);
    };
    // The admission is held until the view is printed, as a client that does not read keeps that in memory.
    let (_admission, authorized) = admitted?;
    let (subject, permits) = authorized.into_parts();

    if !C::SKIPS_PENDING_LINE {
        let recorded = entry.write_pending().await;
        if C::NEEDS_RECORD {
            recorded?;
        }
    }
    if closed.is_cancelled() {
        return Ok(Exit::Abandoned);
    }
    entry.work_begins();

    let caller = console.caller().clone();
    let unfinished = tokio::sync::RwLock::new(());
    let left = async {
        closed.cancelled().await;
        drop(unfinished.write().await);
    };
    let running = async {
        let context = Context {
            services,
            runner,
            connection,
            request,
            permit: permits.first(),
            caller: &caller,
            console,
            entry,
            unfinished: &unfinished,
        };
        match Box::pin(command.run(subject, context)).await? {
            Reply::Show(view) => {
                // Before it is shown, which takes as long as the client likes.
                entry.succeeded().await;
                console.show(&view).await.map(|()| Exit::Status(0))
            }
            Reply::Exit(exit) => Ok(exit),
        }
    };
    let revoked = async {
        let reason = permits.revoked().await;
        if span == Span::Attached {
            sleep(RESET_GRACE).await;
        }
        reason
    };
    tokio::select! {
        biased;
        reason = revoked => Err(reason),
        outcome = running => outcome,
        () = left => Ok(Exit::Abandoned),
    }
}
