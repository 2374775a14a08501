//! One thing that needs a user, and the command that settles it.

use arq_wire::agent::Block;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::audit::SandboxRef;
use crate::config::Config;
use crate::model::names::HostAlias;

/// All text here is inert. All but that of `Budget` and `Full` is the sandbox's choice.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Matter {
    Blocked {
        on: Option<Block>,
        message: Option<String>,
    },
    Done {
        message: Option<String>,
    },
    Error {
        message: Option<String>,
    },
    Host {
        /// As `allow` takes it.
        host: String,
    },
    /// A host that a repository's own set-up has reached, and that was not kept.
    SetupHost {
        host: String,
    },
    Budget {
        message: String,
    },
    /// A checkpoint was not stored, or a rewind has failed.
    Disk {
        message: String,
        /// It may name a file.
        cause: String,
    },
    /// The sandbox's files take more than its `disk`, or it has no room left.
    Full {
        message: String,
        /// What its files took when last measured, in bytes, if that was over its `disk`.
        #[serde(default)]
        used: Option<u64>,
    },
    Push {
        message: String,
        is_accepted: bool,
    },
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Item {
    #[serde(flatten)]
    pub matter: Matter,
    /// By the gateway's clock, in milliseconds since 1970.
    pub since_ms: i64,
    /// Whether the owner's webhook has been dealt with.
    pub is_notified: bool,
}

/// An item as `inbox` and a webhook give it.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct ItemView {
    pub sandbox: String,
    pub kind: &'static str,
    pub message: String,
    pub since: String,
    pub command: String,
}

impl Matter {
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Blocked { .. } => "blocked",
            Self::Done { .. } => "done",
            Self::Error { .. } => "error",
            Self::Host { .. } | Self::SetupHost { .. } => "host",
            Self::Push { .. } => "push",
            Self::Budget { .. } => "budget",
            Self::Disk { .. } | Self::Full { .. } => "disk",
        }
    }

    /// Whether it tells how a turn or a program ended, and so goes once it has been read.
    pub fn is_outcome(&self) -> bool {
        matches!(self, Self::Done { .. } | Self::Error { .. })
    }

    /// Whether it is about a `disk` that `config` has raised far enough. A stopped sandbox is not
    /// measured, so nothing else would settle it.
    pub fn is_outdated(&self, sandbox: &SandboxRef, config: &Config) -> bool {
        let Self::Full {
            used: Some(used), ..
        } = self
        else {
            return false;
        };
        let profile = config.profiles.get(&sandbox.name.profile);
        profile.is_some_and(|it| it.disk.is_none_or(|now| now.0 >= *used))
    }

    pub fn is_push(&self) -> bool {
        matches!(self, Self::Push { .. })
    }

    /// The host whose grant settles it.
    pub fn host(&self) -> Option<&String> {
        match self {
            Self::Host { host } | Self::SetupHost { host } => Some(host),
            _ => None,
        }
    }

    /// Those that hold an agent up come first.
    pub(super) fn rank(&self) -> u8 {
        match self {
            Self::Blocked { .. } => 0,
            Self::Budget { .. } | Self::Disk { .. } | Self::Full { .. } => 1,
            Self::Error { .. } => 2,
            Self::Done { .. } => 3,
            Self::Push { .. } => 4,
            Self::Host { .. } => 5,
            Self::SetupHost { .. } => 6,
        }
    }

    /// What it is, in the gateway's own words.
    fn summary(&self) -> &str {
        match self {
            Self::Blocked { .. } => "the agent waits for you",
            Self::Done { .. } => "the agent has finished",
            Self::Error { .. } => "the agent has failed",
            Self::Host { .. } => "a host was refused",
            Self::SetupHost { .. } => "the set-up reached a host that is not allowed now",
            Self::Push {
                is_accepted: true, ..
            } => "a branch was pushed",
            Self::Push { .. } => "a push has failed",
            Self::Budget { message } | Self::Disk { message, .. } | Self::Full { message, .. } => {
                message
            }
        }
    }

    /// What the sandbox has to say of it.
    pub fn quotation(&self) -> Option<String> {
        match self {
            Self::Blocked { message, .. } | Self::Done { message } | Self::Error { message } => {
                message.clone()
            }
            Self::Host { host } => Some(format!("{host} was refused")),
            Self::SetupHost { host } => Some(format!(
                "the set-up reached {host}, which is not allowed now"
            )),
            Self::Push { message, .. } => Some(message.clone()),
            Self::Disk { message, cause } => Some(format!("{message}: {cause}")),
            Self::Budget { .. } | Self::Full { .. } => None,
        }
    }
}

impl Item {
    pub(super) fn new(matter: Matter) -> Self {
        Self {
            matter,
            since_ms: Timestamp::now().as_millisecond(),
            is_notified: false,
        }
    }

    pub fn since(&self) -> Timestamp {
        Timestamp::from_millisecond(self.since_ms).unwrap_or_default()
    }

    /// For the sandbox's owner.
    pub fn view(&self, sandbox: &SandboxRef, alias: &HostAlias) -> ItemView {
        let mut view = self.discreet_view(sandbox, alias);
        view.message = self.matter.quotation().unwrap_or(view.message);
        if let Some(host) = self.matter.host() {
            view.command = format!("ssh arq@{alias} allow {} {host}", sandbox.name);
        }
        view
    }

    /// The same, with no text that the sandbox chose.
    pub fn discreet_view(&self, sandbox: &SandboxRef, alias: &HostAlias) -> ItemView {
        let name = &sandbox.name;
        let command = match self.matter {
            Matter::Blocked { .. } => format!("ssh {name}@{alias}"),
            Matter::Done { .. } | Matter::Error { .. } | Matter::Push { .. } => {
                format!("ssh arq@{alias} result {name}")
            }
            Matter::Host { .. } | Matter::SetupHost { .. } => format!("ssh arq@{alias} inbox"),
            Matter::Disk { .. } => format!("ssh arq@{alias} checkpoints {name}"),
            Matter::Full { .. } => format!("ssh -t {name}@{alias} sh"),
            // Only the operator can raise it, which this says.
            Matter::Budget { .. } => format!("ssh arq@{alias} usage {name}"),
        };
        ItemView {
            sandbox: name.to_string(),
            kind: self.matter.kind(),
            message: self.matter.summary().into(),
            since: self.since().to_string(),
            command,
        }
    }
}
