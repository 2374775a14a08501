//! What the commands on a main terminal share: the way to its guest, and the view of its state.

use std::sync::Arc;

use jiff::Timestamp;
use serde::Serialize;

use crate::audit::Outcome;
use crate::control::command::Context;
use crate::control::output::serialize_time;
use crate::engine::State;
use crate::guest::{Link, TerminalStatus};
use crate::model::error::Error;
use crate::sandbox::Sandbox;
use crate::session::describe_exit;

/// The link to a sandbox that runs. Nothing is started.
pub async fn link_to(sandbox: &Sandbox, context: &Context<'_>) -> Result<Arc<Link>, Error> {
    require_running(sandbox, context)?;
    let link = context.services.sandboxes.link_of(sandbox).await;
    link.ok_or_else(|| {
        let name = context.caller.name(&sandbox.owner, &sandbox.meta.name);
        Error::unavailable(format!("the sandbox {name} does not answer")).with_hint("try again")
    })
}

pub fn require_running(sandbox: &Sandbox, context: &Context<'_>) -> Result<(), Error> {
    if matches!(sandbox.state, State::Running | State::Starting) {
        return Ok(());
    }
    let caller = context.caller;
    let name = caller.name(&sandbox.owner, &sandbox.meta.name);
    let profile = context
        .permit
        .config()
        .profiles
        .get(&sandbox.meta.name.profile);
    let may_start = sandbox.owner == caller.user
        || (context.permit.config().users.get(&caller.user)).is_some_and(|it| it.admin);
    let remedy = if !may_start {
        format!("ask {} to start it", sandbox.owner)
    } else if profile.is_some_and(|profile| profile.detachable) {
        format!(
            "start it with `{}`",
            caller.command(format!("start {name}"))
        )
    } else if sandbox.owner == caller.user {
        format!("start it with `ssh {name}@{} true`", caller.host)
    } else {
        format!("it starts when {} logs in", sandbox.owner)
    };
    Err(Error::conflict(format!("the sandbox {name} is not running")).with_hint(remedy))
}

/// The state of a main terminal. All is `null` or false if there is none.
#[derive(Default, Serialize)]
pub struct TerminalView {
    #[serde(rename = "terminal")]
    pub state: Option<&'static str>,
    #[serde(serialize_with = "serialize_time")]
    pub last_output: Option<Timestamp>,
    exit: Option<Outcome>,
    /// Whether the kernel killed a process for want of memory while the program ran.
    pub out_of_memory: bool,
    /// How the program ended, such as "exited with status 1".
    #[serde(skip)]
    pub ending: Option<String>,
}

impl TerminalView {
    pub fn new(status: Option<&TerminalStatus>) -> Self {
        let Some(status) = status else {
            return Self::default();
        };
        let state = match (&status.exit, status.attached) {
            (Some(_), _) => "exited",
            (None, true) => "attached",
            (None, false) => "detached",
        };
        let ending = status.exit.as_ref().map(describe_exit);
        Self {
            state: Some(state),
            last_output: status
                .last_output_ms
                .and_then(|ms| Timestamp::from_millisecond(ms).ok()),
            exit: status.exit.as_ref().map(Outcome::from),
            out_of_memory: status.out_of_memory,
            ending,
        }
    }
}
