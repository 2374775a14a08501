//! Decides which ends of turns get a checkpoint. Nothing here does I/O.
//!
//! A sandbox can forge its agent's reports. So each end needs a credit, which only its user's input gives.

use arq_wire::agent::{AgentState, AgentStatus};

/// One for the turn that is under way, and one for a prompt that waits behind it.
const MAX_CREDITS: u8 = 2;
/// Codex says that it works while it starts, for less than this.
const STARTING_MS: i64 = 10_000;

#[derive(Default)]
pub struct Turns {
    credits: u8,
    /// The start of the first prompt that came through the gateway since the last end.
    prompt: Option<String>,
    /// When the turn that is under way began.
    began_ms: Option<i64>,
    /// Whether the program has been started, and has ended no turn yet.
    is_starting: bool,
    /// By the guest's clock: the last end that has been dealt with.
    ended_ms: i64,
}

#[derive(Debug, PartialEq)]
pub struct Ended {
    pub at_ms: i64,
    pub prompt: Option<String>,
}

impl Turns {
    /// After a restart of the gateway, during which a turn may have gone on.
    pub fn resumed(ended_ms: i64) -> Self {
        Self {
            credits: 1,
            ended_ms,
            ..Self::default()
        }
    }

    pub fn note_launch(&mut self) {
        self.is_starting = true;
    }

    pub fn note_input(&mut self, prompt: Option<String>) {
        self.credits = (self.credits + 1).min(MAX_CREDITS);
        if !self.is_open() || self.is_starting && self.prompt.is_none() {
            self.prompt = prompt.or(self.prompt.take());
        }
    }

    /// Whether the agent has begun a turn that has no checkpoint yet.
    pub fn is_open(&self) -> bool {
        self.began_ms.is_some()
    }

    /// Whether a turn is open that will count when it ends.
    pub fn is_open_by_input(&self) -> bool {
        self.is_open() && self.credits > 0
    }

    /// The same status may come any number of times.
    pub fn take_status(&mut self, status: &AgentStatus) -> Option<Ended> {
        let report = status.report.as_ref().map(|it| (it.state, it.since_ms));
        let at_ms = match (&status.ending, report) {
            (Some(ending), _) => ending.at_ms,
            (None, Some((AgentState::Done | AgentState::Error, since_ms))) => since_ms,
            // It was interrupted.
            (None, Some((AgentState::Idle, since_ms))) if self.is_open() => {
                let is_brief = |began: &mut i64| since_ms.saturating_sub(*began) < STARTING_MS;
                if std::mem::take(&mut self.is_starting)
                    && self.began_ms.take_if(is_brief).is_some()
                {
                    return None;
                }
                since_ms
            }
            (None, Some((AgentState::Working | AgentState::Blocked, since_ms))) => {
                self.began_ms = self
                    .began_ms
                    .or((since_ms > self.ended_ms).then_some(since_ms));
                return None;
            }
            (None, Some((AgentState::Idle, _)) | None) => return None,
        };
        if at_ms <= self.ended_ms {
            return None;
        }
        (self.ended_ms, self.is_starting) = (at_ms, false);
        // An agent that is told to quit has had no turn.
        let is_turn = self.began_ms.take().is_some() || report.is_none() || status.ending.is_none();
        let prompt = self.prompt.take();
        self.credits = self.credits.checked_sub(1)?;
        is_turn.then_some(Ended { at_ms, prompt })
    }
}

#[cfg(test)]
mod tests {
    use arq_wire::agent::Report;

    use super::*;

    /// Each word is `launch`, `input`, or a state and its time. Returns the times of the ends that count.
    fn play(script: &str) -> Vec<i64> {
        let mut turns = Turns::default();
        let step = |word: &str| {
            let Some((state, time)) = word.split_once('@') else {
                match word {
                    "input" => turns.note_input(None),
                    _ => turns.note_launch(),
                }
                return None;
            };
            let report = Report {
                state: serde_json::from_value(state.into()).unwrap(),
                kind: None,
                message: None,
                since_ms: time.parse().unwrap(),
            };
            let status = AgentStatus {
                report: Some(report),
                ..AgentStatus::default()
            };
            turns.take_status(&status).map(|it| it.at_ms)
        };
        script.split(' ').filter_map(step).collect()
    }

    #[test]
    fn a_turn_counts_once_and_only_after_input() {
        for (script, expected) in [
            (
                "input idle@1 working@2 done@3 done@3 input done@3 working@4 error@5",
                vec![3, 5],
            ),
            (
                "working@1 done@2 input working@3 done@4 working@5 done@6 done@7",
                vec![4],
            ),
            ("input working@1 idle@2", vec![2]),
            (
                "launch input idle@1 working@2 idle@3 working@4 done@5",
                vec![5],
            ),
            (
                "input working@1 input done@2 working@3 done@4 done@5",
                vec![2, 4],
            ),
            ("input input input input done@1 done@2 done@3", vec![1, 2]),
            ("input working@1 done@2 input working@1 idle@3", vec![2]),
        ] {
            assert_eq!(play(script), expected, "{script}");
        }
    }
}
