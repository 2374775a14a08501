//! `wait`: waits until agents have come to rest.

use std::collections::HashSet;
use std::time::Duration;

use arq_wire::agent::AgentState;
use futures_util::StreamExt;
use futures_util::future::join_all;
use futures_util::stream::FuturesUnordered;
use serde::Serialize;
use tokio::time::timeout;

use super::main_terminal::require_running;
use super::rest::{INTERRUPTED, Standing, TIMED_OUT, until_rest};
use super::result;
use crate::auth::Action;
use crate::config::Period;
use crate::control::command::{Command, Context, Reply};
use crate::control::gate::{Authorized, Gate};
use crate::control::name_arg::NameArg;
use crate::control::output::{Caller, Console, Table, View};
use crate::control::shares::Span;
use crate::control::words::Words;
use crate::engine::Filter;
use crate::model::error::Error;
use crate::sandbox::Sandbox;
use crate::session::Exit;

const MAX_NAMES: usize = 256;
/// A guest that takes longer to say whether its agent works is judged by what it last said.
const STATUS_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct Wait {
    /// By default, those of yours whose agents are working
    #[arg(value_name = "SANDBOX")]
    sandboxes: Vec<NameArg>,
    /// Return as soon as one is at rest
    #[arg(long)]
    any: bool,
    /// Give up after this long, such as 30m, with status 124
    #[arg(long, value_name = "DURATION")]
    timeout: Option<Period>,
}

#[derive(Serialize)]
#[serde(transparent)]
pub struct Standings(Vec<Row>);

#[derive(Serialize)]
struct Row {
    sandbox: String,
    #[serde(flatten)]
    standing: Standing,
}

impl Command for Wait {
    type Subject = Vec<Sandbox>;
    type View = Standings;
    const PROGRESS: &'static str = "waiting for the agents";
    const SKIPS_PENDING_LINE: bool = true;

    fn audit_words(&self, words: &mut Words) {
        for name in self.sandboxes.iter().take(MAX_NAMES) {
            words.name(name);
        }
        if self.sandboxes.len() <= MAX_NAMES {
            words.rest();
        }
    }

    fn span(&self, _: &Console) -> Span {
        Span::Lasting
    }

    async fn authorize(&self, gate: &mut Gate<'_>) -> Result<Authorized<Vec<Sandbox>>, Error> {
        if self.sandboxes.len() > MAX_NAMES {
            let error = Error::limit(format!("wait takes at most {MAX_NAMES} names"));
            return Err(error.with_hint("with none, it waits for all that are working"));
        }
        let mut all = gate.own(Action::List)?.map(|()| Vec::new());
        for name in &self.sandboxes {
            all = all
                .and(gate.sandbox(Action::Inspect, name).await?)
                .map(|(mut all, one)| {
                    all.push(one);
                    all
                });
        }
        Ok(all)
    }

    async fn run(
        self,
        named: Vec<Sandbox>,
        context: Context<'_>,
    ) -> Result<Reply<Standings>, Error> {
        let (services, caller) = (context.services, context.caller);
        let mut sandboxes = if named.is_empty() {
            working(&context).await?
        } else {
            named
        };
        let mut seen = HashSet::new();
        sandboxes.retain(|it| seen.insert(it.meta.id.clone()));
        let mut rows = Vec::new();
        let mut waits = FuturesUnordered::new();
        for (index, sandbox) in sandboxes.iter().enumerate() {
            // An agent that came to rest long ago may have been stopped for being idle.
            let kept = match require_running(sandbox, &context) {
                Ok(()) => None,
                Err(error) => Some(result::kept(sandbox, services).ok_or(error)?),
            };
            waits.push(async move {
                match kept {
                    Some(standing) => (index, Ok(standing)),
                    None => (index, until_rest(services, caller, &sandbox.meta.id).await),
                }
            });
            rows.push(Row {
                sandbox: caller.name(&sandbox.owner, &sandbox.meta.name),
                standing: Standing::WORKING,
            });
        }
        // Only looking is not refused for want of a record.
        let _ = context.entry.write_early().await;
        let waiting = async {
            let mut status = 0;
            while let Some((index, standing)) = waits.next().await {
                rows[index].standing = standing?;
                status = rows[index].standing.exit_status().max(status);
                if self.any {
                    rows = vec![rows.swap_remove(index)];
                    break;
                }
            }
            Ok::<_, Error>(status)
        };
        let status = tokio::select! {
            status = waiting => status?,
            () = expiry(self.timeout) => TIMED_OUT,
            () = context.console.interrupted() => return Ok(Reply::Exit(Exit::Status(INTERRUPTED))),
        };
        context.console.show(&Standings(rows)).await?;
        Ok(Reply::Exit(Exit::Status(status)))
    }
}

/// Never returns without a period.
pub async fn expiry(period: Option<Period>) {
    match period {
        Some(period) => tokio::time::sleep(period.0).await,
        None => std::future::pending().await,
    }
}

/// Asks each guest, since the gateway may not have heard yet of a prompt that was just sent.
async fn working(context: &Context<'_>) -> Result<Vec<Sandbox>, Error> {
    let (services, user) = (context.services, &context.caller.user);
    let own = services.sandboxes.list(user, Filter::Owner(user)).await?;
    let asking = own.into_iter().map(|sandbox| async {
        require_running(&sandbox, context).ok()?;
        let status = async {
            services
                .sandboxes
                .link_of(&sandbox)
                .await?
                .agent_status()
                .await
                .ok()
        };
        let state = match timeout(STATUS_TIMEOUT, status).await.ok().flatten() {
            Some(status) => status.report.as_ref().map(|_| Standing::of(&status).state),
            None => services.inbox.report(&sandbox.meta.id).map(|it| it.state),
        };
        (state == Some(AgentState::Working)).then_some(sandbox)
    });
    Ok(join_all(asking).await.into_iter().flatten().collect())
}

impl View for Standings {
    fn text(&self, _: &Caller) -> String {
        let mut table = Table::without_heading();
        for Row { sandbox, standing } in &self.0 {
            table.row([
                sandbox,
                standing.state.name(),
                standing.message.as_deref().unwrap_or_default(),
            ]);
        }
        table.render()
    }

    fn note(&self) -> Option<String> {
        self.0
            .is_empty()
            .then(|| "none of your agents is working".into())
    }
}
