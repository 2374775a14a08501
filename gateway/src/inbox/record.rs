//! What is kept for one sandbox, and the rules by which its items come and go. Nothing here does I/O.

use std::mem::discriminant;

use arq_wire::Exit;
use arq_wire::agent::{AgentState, AgentStatus, Report};
use serde::{Deserialize, Serialize};

use super::item::{Item, Matter};
use crate::audit::SandboxRef;
use crate::config::Config;
use crate::model::text;

pub const FORMAT: u32 = 1;
/// Further refused hosts show only in `egress`, until one of these is settled.
const MAX_HOSTS: usize = 5;
const MAX_SETUP_HOSTS: usize = 10;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Record {
    pub format: u32,
    #[serde(flatten)]
    pub sandbox: SandboxRef,
    pub report: Option<Report>,
    /// By the guest's clock: the latest end of a turn or of a program that has been dealt with.
    outcome_ms: i64,
    /// By the same clock: when its owner last looked.
    #[serde(default)]
    seen_ms: i64,
    /// How that ended, whether or not it has been read.
    pub outcome: Option<Matter>,
    pub items: Vec<Item>,
}

impl Record {
    pub fn new(sandbox: SandboxRef) -> Self {
        Self {
            format: FORMAT,
            sandbox,
            report: None,
            outcome_ms: 0,
            seen_ms: 0,
            outcome: None,
            items: Vec::new(),
        }
    }

    /// Whether the sandbox is over its `disk`, or has no room left.
    pub fn is_full(&self, config: &Config) -> bool {
        let mut matters = self.items.iter().map(|it| &it.matter);
        matters
            .any(|it| matches!(it, Matter::Full { .. }) && !it.is_outdated(&self.sandbox, config))
    }

    /// The same status may come again, as after a restart of the gateway, and then changes nothing.
    /// Returns whether the agent has come to a new state.
    pub fn take_status(&mut self, status: &AgentStatus) -> bool {
        let identity = |it: &Option<Report>| it.as_ref().map(|it| (it.state, it.since_ms));
        let is_new = identity(&self.report) != identity(&status.report);
        let before = std::mem::replace(&mut self.report, status.report.clone());
        let state = self.report.as_ref().map(|it| it.state);
        let was_at_rest = !matches!(
            before.map(|it| it.state),
            Some(AgentState::Working | AgentState::Blocked)
        );
        let is_seen = std::mem::replace(&mut self.seen_ms, status.seen_ms) < status.seen_ms;
        if is_seen || (was_at_rest && state == Some(AgentState::Working)) {
            self.items.retain(|it| !it.matter.is_push());
        }
        if is_new {
            self.items
                .retain(|it| !matches!(it.matter, Matter::Blocked { .. }));
            if let Some(report) = self
                .report
                .clone()
                .filter(|it| it.state == AgentState::Blocked)
            {
                let (on, message) = (report.kind, report.message);
                self.items.push(Item::new(Matter::Blocked { on, message }));
            }
        }
        if let Some((at_ms, matter)) = outcome_in(status).filter(|it| it.0 != self.outcome_ms) {
            self.outcome_ms = at_ms;
            self.outcome = Some(matter.clone());
            self.items.retain(|it| !it.matter.is_outcome());
            self.items.push(Item::new(matter));
        }
        let has_gone_on = matches!(state, Some(AgentState::Working | AgentState::Blocked));
        if has_gone_on || status.seen_ms >= self.outcome_ms {
            self.items.retain(|it| !it.matter.is_outcome());
        }
        is_new
    }

    /// The agent has ended with its sandbox. What it has finished is still to be read.
    pub fn note_stopped(&mut self) {
        let state = self.report.take().map(|it| it.state);
        if matches!(state, Some(AgentState::Working | AgentState::Blocked)) {
            let message = Some("the sandbox was stopped during a turn".into());
            self.outcome = Some(Matter::Error { message });
        }
        self.items
            .retain(|it| !matches!(it.matter, Matter::Blocked { .. }));
    }

    /// For a host, a budget, a full disk or a push. One that is there already keeps its age. Of pushes, the
    /// latest that was accepted stays, and the latest that was not.
    pub fn add(&mut self, matter: Matter) {
        if let Matter::Push { is_accepted, .. } = matter {
            let is_outdated = |it: &Matter| matches!(it, Matter::Push { is_accepted: same, .. } if *same == is_accepted);
            self.items
                .retain(|it| it.matter == matter || !is_outdated(&it.matter));
        }
        if let Matter::Full { message, .. } = &matter {
            let is_same =
                |it: &Matter| matches!(it, Matter::Full { message: same, .. } if same == message);
            if let Some(item) = self.items.iter_mut().find(|it| is_same(&it.matter)) {
                item.matter = matter;
                return;
            }
            self.items
                .retain(|it| !matches!(it.matter, Matter::Full { .. }));
        }
        let alike =
            (self.items.iter()).filter(|it| discriminant(&it.matter) == discriminant(&matter));
        let most = match matter {
            Matter::Host { .. } => MAX_HOSTS,
            Matter::SetupHost { .. } => MAX_SETUP_HOSTS,
            Matter::Push { .. } => 2,
            _ => 1,
        };
        if alike.count() < most && !self.items.iter().any(|it| it.matter == matter) {
            self.items.push(Item::new(matter));
        }
    }
}

/// A failed exit counts for more than the program's last report, and a clean one for less.
fn outcome_in(status: &AgentStatus) -> Option<(i64, Matter)> {
    let reported = status.report.clone().and_then(|report| {
        let message = report.message;
        match report.state {
            AgentState::Done => Some((report.since_ms, Matter::Done { message })),
            AgentState::Error => Some((report.since_ms, Matter::Error { message })),
            _ => None,
        }
    });
    let Some(ending) = &status.ending else {
        return reported;
    };
    let how = match &ending.exit {
        Exit::Status(status) => format!("the program exited with status {status}"),
        Exit::Signal { name, .. } => {
            text::sanitize(&format!("the program was killed by signal {name:.32}"))
        }
    };
    let message = Some(how);
    match ending.exit {
        Exit::Status(0) => reported.or(Some((ending.at_ms, Matter::Done { message }))),
        _ => Some((ending.at_ms, Matter::Error { message })),
    }
}

#[cfg(test)]
mod tests {
    use arq_wire::agent::Ending;

    use super::*;

    /// Format 1, which every later gateway must read.
    const STORED: &str = r#"{"format":1,"sandbox_id":"0123456789ab","owner":"a","sandbox":"p.x",
        "report":{"state":"done","kind":null,"message":null,"since_ms":5},"outcome_ms":5,
        "items":[{"kind":"done","message":null,"since_ms":6,"is_notified":true}]}"#;

    fn status(state: AgentState, since_ms: i64, seen_ms: i64) -> AgentStatus {
        let (kind, message) = (None, None);
        AgentStatus {
            report: Some(Report {
                state,
                kind,
                message,
                since_ms,
            }),
            seen_ms,
            ..AgentStatus::default()
        }
    }

    fn kinds(record: &Record) -> String {
        Vec::from_iter(record.items.iter().map(|it| it.matter.kind())).join(" ")
    }

    #[test]
    fn an_item_comes_once_and_goes_only_when_it_is_settled() {
        use AgentState::{Blocked, Done, Error, Idle, Working};
        let mut record: Record = serde_json::from_str(STORED).unwrap();
        let stored = record.clone();
        assert!(!record.take_status(&status(Done, 5, 0)));
        assert_eq!(record, stored);

        let exited = |code| AgentStatus {
            ending: Some(Ending {
                exit: Exit::Status(code),
                at_ms: 20 + i64::from(code),
            }),
            ..AgentStatus::default()
        };
        for (index, (status, expected)) in [
            (status(Idle, 6, 0), "done"),
            (AgentStatus::default(), "done"),
            (status(Working, 7, 0), ""),
            (status(Blocked, 8, 0), "blocked"),
            (status(Blocked, 8, 9), "blocked"),
            (status(Error, 10, 9), "error"),
            (status(Error, 10, 11), ""),
            (status(Error, 10, 0), ""),
            (exited(0), "done"),
            (exited(1), "error"),
        ]
        .iter()
        .enumerate()
        {
            record.take_status(status);
            assert_eq!(kinds(&record), *expected, "at step {index}");
        }
    }

    #[test]
    fn a_push_stays_through_its_turn_and_goes_at_a_look_or_the_next_prompt() {
        use AgentState::{Blocked, Done, Working};
        let mut record: Record = serde_json::from_str(STORED).unwrap();
        let push = |record: &mut Record| {
            for count in 0..9 {
                let (message, is_accepted) = (count.to_string(), count % 2 == 0);
                record.add(Matter::Push {
                    message,
                    is_accepted,
                });
            }
        };
        record.take_status(&status(Working, 6, 0));
        push(&mut record);
        for (state, at) in [(Blocked, 7), (Working, 8), (Done, 9)] {
            record.take_status(&status(state, at, 0));
        }
        assert_eq!(kinds(&record), "push push done");
        record.take_status(&status(Done, 9, 10));
        assert_eq!(kinds(&record), "");
        push(&mut record);
        record.take_status(&status(Working, 11, 10));
        assert_eq!(kinds(&record), "");
    }

    #[test]
    fn a_noisy_sandbox_has_only_a_few_items() {
        let mut record: Record = serde_json::from_str(STORED).unwrap();
        for host in (0..100).map(|n| format!("{}.example.com", n / 2)) {
            record.add(Matter::Host { host: host.clone() });
            record.add(Matter::Budget { message: host });
        }
        assert_eq!(kinds(&record), "done host budget host host host host");
    }
}
