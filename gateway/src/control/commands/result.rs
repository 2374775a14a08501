//! `result`: prints an agent's last answer.

use arq_wire::agent::AgentState;
use serde::Serialize;

use super::main_terminal::{link_to, require_running};
use super::rest::Standing;
use super::usage::Figures;
use crate::audit::SandboxRef;
use crate::auth::Action;
use crate::control::command::{Command, Context, ControlServices, Reply};
use crate::control::gate::{Authorized, Gate};
use crate::control::name_arg::NameArg;
use crate::control::output::{Caller, View};
use crate::control::words::Words;
use crate::guest::Link;
use crate::inbox::Matter;
use crate::model::error::Error;
use crate::sandbox::Sandbox;
use crate::usage::Limits;

#[derive(clap::Args)]
pub struct LastAnswer {
    sandbox: NameArg,
}

/// How a turn ended.
#[derive(Serialize)]
pub struct Answer {
    #[serde(flatten)]
    pub standing: Standing,
    /// For a blocked agent, its question.
    answer: Option<String>,
    /// The sandbox's, since it was made.
    usage: Figures,
    #[serde(skip)]
    pub note: Option<String>,
}

impl Answer {
    /// `link` is `None` once the sandbox has stopped. The turn's item leaves the inbox.
    pub async fn fetch(
        sandbox: &SandboxRef,
        link: Option<&Link>,
        mut standing: Standing,
        context: &Context<'_>,
    ) -> Result<Self, Error> {
        let (inbox, caller) = (&context.services.inbox, context.caller);
        let name = caller.name(&sandbox.owner, &sandbox.name);
        // An admin's look leaves the owner's inbox as it is.
        let is_owner = sandbox.owner == caller.user;
        let pushes = pushes_of(sandbox, context.services);
        let mut note = None;
        let answer = match (standing.state, link) {
            (AgentState::Working, _) => {
                note = Some(format!(
                    "the agent is still working; `{}` waits for it",
                    caller.command(format!("wait {name}"))
                ));
                inbox.kept_answer(&sandbox.id).await
            }
            (AgentState::Blocked, _) => {
                let (peek, send) = (
                    caller.command(format!("peek {name}")),
                    caller.command(format!("send {name} TEXT")),
                );
                note = Some(format!(
                    "the agent waits for you; see `{peek}`, and answer with `{send}` or `--key`"
                ));
                standing.message.clone()
            }
            (AgentState::Error, link) => {
                // Codex does not say why.
                let spent =
                    Limits::of(context.permit.config(), sandbox).spent(&context.services.ledger);
                standing.message = standing.message.or(spent.map(|it| it.message));
                note = Some(
                    standing
                        .message
                        .clone()
                        .unwrap_or("the agent has failed, and this is its screen".into()),
                );
                match link {
                    Some(link) => {
                        // The error matters more than a failure to mark it as seen.
                        let _ = link.answer(is_owner).await;
                        let screen = link
                            .screen()
                            .await
                            .ok()
                            .filter(|_| standing.message.is_none());
                        screen.map(|it| it.trim_end().into())
                    }
                    None => None,
                }
            }
            (_, None) => inbox.kept_answer(&sandbox.id).await,
            (state, Some(link)) => match link.answer(is_owner).await? {
                None if state == AgentState::Done => {
                    note = Some("no answer is on record, so this is its screen".into());
                    Some(link.screen().await?.trim_end().into())
                }
                answer => answer,
            },
        };
        if is_owner {
            for push in &pushes {
                context.console.note(push).await;
            }
            inbox.settle(sandbox, |it| it.matter.is_outcome() || it.matter.is_push());
        }
        let used = context.services.ledger.of_sandbox(&sandbox.id);
        Ok(Self {
            note: note.or(answer
                .is_none()
                .then(|| "the agent has given no answer yet".into())),
            standing,
            answer,
            usage: Figures::sum(&used, &context.permit.config().prices),
        })
    }

    /// For a prompt that led to no answer, such as an agent's own command.
    pub async fn of_screen(
        sandbox: &SandboxRef,
        link: &Link,
        context: &Context<'_>,
    ) -> Result<Self, Error> {
        let used = context.services.ledger.of_sandbox(&sandbox.id);
        Ok(Self {
            standing: Standing::bare(AgentState::Idle),
            answer: Some(link.screen().await?.trim_end().into()),
            usage: Figures::sum(&used, &context.permit.config().prices),
            note: Some("the prompt led to no answer, so this is the agent's screen".into()),
        })
    }

    /// For one who has given a prompt, and must not take an earlier answer for the answer to it.
    pub fn forget_earlier_turn(&mut self) {
        self.answer
            .take_if(|_| self.standing.state == AgentState::Working);
    }
}

/// What the inbox says of the sandbox's pushes. It leaves with the turn's item, so it is shown with the answer.
fn pushes_of(sandbox: &SandboxRef, services: &ControlServices) -> Vec<String> {
    let items = services.inbox.items(&sandbox.owner).into_iter();
    let pushes = items.filter(|(of, it)| of.id == sandbox.id && it.matter.is_push());
    pushes.filter_map(|(_, it)| it.matter.quotation()).collect()
}

/// How the last turn ended, for a sandbox in which no program has run since it was stopped.
pub fn kept(sandbox: &Sandbox, services: &ControlServices) -> Option<Standing> {
    // It may have stopped while the gateway was down.
    services.inbox.note_stopped(&sandbox.reference());
    let (state, message) = match services.inbox.outcome(&sandbox.meta.id)? {
        Matter::Done { message } => (AgentState::Done, message),
        other => (AgentState::Error, other.quotation()),
    };
    Some(Standing {
        message,
        ..Standing::bare(state)
    })
}

impl Command for LastAnswer {
    type Subject = Sandbox;
    type View = Answer;
    const PROGRESS: &'static str = "reading the answer";
    const SKIPS_PENDING_LINE: bool = true;

    fn audit_words(&self, words: &mut Words) {
        words.name(&self.sandbox).rest();
    }

    async fn authorize(&self, gate: &mut Gate<'_>) -> Result<Authorized<Sandbox>, Error> {
        gate.sandbox(Action::Peek, &self.sandbox).await
    }

    async fn run(self, sandbox: Sandbox, context: Context<'_>) -> Result<Reply<Answer>, Error> {
        let subject = sandbox.reference();
        if require_running(&sandbox, &context).is_ok() {
            let link = link_to(&sandbox, &context).await?;
            let status = link.agent_status().await?;
            if status.has_run {
                return Answer::fetch(&subject, Some(&link), Standing::of(&status), &context)
                    .await
                    .map(Reply::Show);
            }
        }
        // Someone may have pushed by hand, and this is the command that settles that item.
        let has_pushed = !pushes_of(&subject, context.services).is_empty();
        let at_rest = has_pushed.then_some(Standing::bare(AgentState::Idle));
        let standing = kept(&sandbox, context.services)
            .or(at_rest)
            .ok_or_else(|| {
                let name = context.caller.name(&subject.owner, &subject.name);
                let run = context.caller.command(format!("run {name} -- PROMPT"));
                Error::not_found(format!("no agent has answered in {name}"))
                    .with_hint(format!("give it a task with `{run}`"))
            })?;
        Answer::fetch(&subject, None, standing, &context)
            .await
            .map(Reply::Show)
    }
}

impl View for Answer {
    fn text(&self, _: &Caller) -> String {
        self.answer
            .iter()
            .map(|it| format!("{}\n", it.trim_end_matches('\n')))
            .collect()
    }

    fn note(&self) -> Option<String> {
        self.note.clone()
    }
}
