//! How a set-up ended.

use crate::audit::Outcome;
use crate::model::hosts::Pattern;

/// How many lines of its output a failure shows. The timeline has more.
const SHOWN_LINES: usize = 20;

#[derive(Debug, Clone, PartialEq)]
pub struct SetupReport {
    pub outcome: Outcome,
    /// Its last lines, and how many came before them.
    pub output: Vec<String>,
    pub omitted: u64,
    /// Whether the guest has said that none of its processes is left.
    pub is_over: bool,
    /// The hosts that become the sandbox's grants.
    pub kept_hosts: Vec<Pattern>,
    /// Those that it reached where a repository had a say in it. They are not kept.
    pub offered_hosts: Vec<Pattern>,
}

impl SetupReport {
    /// What went wrong, in words that follow "the set-up". `None` if it succeeded.
    pub fn failure(&self) -> Option<String> {
        Some(match &self.outcome {
            Outcome::Status(0) => return None,
            Outcome::Status(status) => format!("failed with status {status}"),
            Outcome::Signal(name) => format!("was killed by SIG{name}"),
            Outcome::Disconnected => "was given up".into(),
            Outcome::Error(why) => format!("did not finish ({why})"),
        })
    }

    pub fn last_lines(&self) -> &[String] {
        &self.output[self.output.len().saturating_sub(SHOWN_LINES)..]
    }
}
