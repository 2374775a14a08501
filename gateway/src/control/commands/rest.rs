//! Whether an agent has come to rest, and how: what `wait`, `run` and `result` share.

use std::time::Duration;

use arq_wire::agent::{AgentState, AgentStatus, Block, Ending};
use arq_wire::{Exit, Refusal};
use serde::Serialize;
use tokio::time::sleep;

use crate::control::command::ControlServices;
use crate::control::output::Caller;
use crate::engine::{Filter, State};
use crate::guest::{CallError, Link};
use crate::model::error::Error;
use crate::model::names::SandboxId;
use crate::session::describe_exit;

/// As `timeout` and a shell have them.
pub const TIMED_OUT: u32 = 124;
pub const INTERRUPTED: u32 = 130;
const LOOK_AGAIN: Duration = Duration::from_millis(500);

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Standing {
    pub state: AgentState,
    pub kind: Option<Block>,
    pub message: Option<String>,
    /// Tells one report from another.
    #[serde(skip)]
    pub since_ms: Option<i64>,
}

impl Standing {
    pub const WORKING: Self = Self::bare(AgentState::Working);

    pub const fn bare(state: AgentState) -> Self {
        Self {
            state,
            kind: None,
            message: None,
            since_ms: None,
        }
    }

    fn with(state: AgentState, message: impl Into<String>) -> Self {
        Self {
            message: Some(message.into()),
            ..Self::bare(state)
        }
    }

    /// A program that does not report is working until it exits.
    pub fn of(status: &AgentStatus) -> Self {
        let reported = status.report.clone().map(|it| Self {
            state: it.state,
            kind: it.kind,
            message: it.message,
            since_ms: Some(it.since_ms),
        });
        if let Some(Ending { exit, .. }) = &status.ending {
            let how = format!("the program {}", describe_exit(exit));
            return match exit {
                Exit::Status(0) => reported.unwrap_or(Self::with(AgentState::Done, how)),
                _ => Self::with(AgentState::Error, how),
            };
        }
        if status.ignored_prompt {
            return Self::with(
                AgentState::Error,
                "the agent did not begin on the prompt; `peek` shows its screen",
            );
        }
        reported
            .filter(|_| !status.is_prompted)
            .unwrap_or(Self::WORKING)
    }

    pub fn exit_status(&self) -> u32 {
        match self.state {
            AgentState::Idle | AgentState::Done => 0,
            AgentState::Blocked => 2,
            AgentState::Error => 3,
            AgentState::Working => TIMED_OUT,
        }
    }
}

/// Returns once the agent does not work. A link that breaks is waited for.
pub async fn until_rest(
    services: &ControlServices,
    caller: &Caller,
    id: &SandboxId,
) -> Result<Standing, Error> {
    let mut has_seen_program = false;
    loop {
        let found = services
            .sandboxes
            .list(&caller.user, Filter::Id(id))
            .await?
            .pop();
        let Some(sandbox) = found.filter(|it| matches!(it.state, State::Running | State::Starting))
        else {
            return Ok(Standing::with(AgentState::Error, "the sandbox has stopped"));
        };
        if let Some(link) = services.sandboxes.link_of(&sandbox).await {
            match follow(&link, &mut has_seen_program).await {
                Ok(Some(standing)) => return Ok(standing),
                Ok(None) if has_seen_program => {
                    return Ok(Standing::with(
                        AgentState::Error,
                        "the sandbox has been restarted",
                    ));
                }
                Ok(None) => {
                    let name = caller.name(&sandbox.owner, &sandbox.meta.name);
                    let hint = format!(
                        "give it a task with `{}`",
                        caller.command(format!("run {name} -- PROMPT"))
                    );
                    let message = format!("no program has run on the main terminal of {name}");
                    return Err(Error::conflict(message).with_hint(hint));
                }
                Err(error) if link.is_open() => return Err(error),
                Err(_) => {}
            }
        }
        sleep(LOOK_AGAIN).await;
    }
}

/// `None` if no program has run.
async fn follow(link: &Link, has_seen_program: &mut bool) -> Result<Option<Standing>, Error> {
    let mut watch = match link.watch_agent().await {
        Err(CallError::Refused(Refusal::Unsupported)) => None,
        watch => Some(watch?),
    };
    loop {
        let status = match &mut watch {
            Some(watch) => watch.next().await?,
            None => status_from_older_guest(link).await?,
        };
        *has_seen_program |= status.has_run;
        let standing = Standing::of(&status);
        if !status.has_run || standing.state != AgentState::Working {
            return Ok(status.has_run.then_some(standing));
        }
    }
}

/// Such a guest knows of no reports, and must be asked again and again.
async fn status_from_older_guest(link: &Link) -> Result<AgentStatus, Error> {
    sleep(LOOK_AGAIN).await;
    let terminal = link.terminal_status().await?;
    Ok(AgentStatus {
        has_run: terminal.is_some(),
        ending: terminal
            .and_then(|it| it.exit)
            .map(|exit| Ending { exit, at_ms: 0 }),
        ..AgentStatus::default()
    })
}

#[cfg(test)]
mod tests {
    use arq_wire::agent::Report;

    use super::*;

    #[test]
    fn an_exit_or_a_new_prompt_outweighs_the_last_report() {
        use AgentState::{Blocked, Done, Error, Idle};
        for (reported, exit, is_prompted, expected) in [
            (None, None, false, TIMED_OUT),
            (None, Some(0), false, 0),
            (None, Some(1), false, 3),
            (Some(Idle), None, false, 0),
            (Some(Done), None, true, TIMED_OUT),
            (Some(Done), Some(1), false, 3),
            (Some(Error), Some(0), false, 3),
            (Some(Blocked), None, false, 2),
            (Some(Blocked), None, true, TIMED_OUT),
        ] {
            let status = AgentStatus {
                report: reported.map(|state| Report {
                    state,
                    kind: None,
                    message: None,
                    since_ms: 0,
                }),
                ending: exit.map(|it| Ending {
                    exit: Exit::Status(it),
                    at_ms: 0,
                }),
                is_prompted,
                ..AgentStatus::default()
            };
            assert_eq!(Standing::of(&status).exit_status(), expected, "{status:?}");
        }
    }
}
