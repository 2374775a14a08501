//! The state of the program on the main terminal, from its own reports and the input that it has had.
//!
//! A report lags behind input. So after input the state counts as stale for a while, and whoever waits
//! for the agent does not take the turn before for this one.

mod clock;
mod report;
mod scanner;

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use arq_wire::agent::{AgentState, AgentStatus, Report};
use tokio::time::Instant;

use clock::Clock;
pub use scanner::{Found, Scanner};

/// What the guest answers to the query for reports.
pub const SUPPORTED: &str = "\x1b]7501;?\x1b\\";
/// How long an agent has to begin on a prompt.
const PROMPT_TIMEOUT: Duration = Duration::from_secs(30);
/// How long it has to act on input that need not start a turn, such as a key or a queued prompt.
const REACTION_TIME: Duration = Duration::from_secs(2);
/// A first report that comes later than this after a prompt is another program's, such as a shell's job.
const FIRST_REPORT_TIMEOUT: Duration = Duration::from_secs(120);
/// Codex says that it works for less than this as it starts, which is no turn.
const BLIP_MS: i64 = 1000;
const MAX_TASKS: usize = 64;

pub fn now_ms() -> i64 {
    let since = SystemTime::now().duration_since(UNIX_EPOCH);
    since.map_or(0, |it| it.as_millis() as i64)
}

/// Why the latest report may be stale.
#[derive(Debug, Clone, Copy, PartialEq)]
enum Hold {
    /// A prompt must start a turn, by this time.
    Prompt(Instant),
    /// Other input may start one, by this time.
    Reaction(Instant),
    /// Input came during a turn, so another may follow that.
    Queued,
    /// A prompt came before any report. It must start a turn if the program reports by this time.
    Early(Instant),
}

#[derive(Default)]
pub struct Status {
    /// The times in a [`Hold`] are on this.
    pub clock: Clock,
    root: Option<Report>,
    tasks: BTreeMap<String, Report>,
    hold: Option<Hold>,
    /// Until then, being idle may be only a step of starting, with a prompt still to be taken up.
    has_had_turn: bool,
    /// When the latest turn's predecessor ended, or else the program began.
    rested_ms: i64,
    /// Whether the latest turn has finished, whatever the program has said since.
    has_answered: bool,
    /// When the latest prompt was entered.
    prompted_ms: i64,
}

impl Status {
    /// For a program that begins now.
    pub fn new() -> Self {
        Self {
            rested_ms: now_ms(),
            ..Self::default()
        }
    }

    /// If the latest turn has an answer: a time after all earlier ones, other programs' too.
    pub fn answered_after_ms(&self) -> Option<i64> {
        self.has_answered.then_some(self.rested_ms)
    }

    pub fn state(&self) -> Option<AgentState> {
        self.root.as_ref().map(|report| report.state)
    }

    /// For how long the program has been in its state.
    pub fn age(&self) -> Option<Duration> {
        let since = self.root.as_ref()?.since_ms;
        Some(Duration::from_millis((now_ms() - since).max(0) as u64))
    }

    pub fn clear(&mut self) {
        self.root = None;
        self.tasks.clear();
    }

    /// A program that has ended neither works nor waits.
    pub fn end(&mut self) {
        let is_outcome = |it: &Report| matches!(it.state, AgentState::Done | AgentState::Error);
        self.root = self.root.take().filter(is_outcome);
        self.tasks.clear();
        self.hold = None;
    }

    pub fn read(&mut self, text: &str) {
        let Some(parsed) = report::parse(text) else {
            return;
        };
        let earlier = match &parsed.id {
            Some(id) => self.tasks.get(id),
            None => self.root.as_ref(),
        };
        let report = parsed.state.map(|state| {
            // Each question is one of its own, whereas a turn has many messages.
            let goes_on = |it: &&Report| {
                it.state == state && (state == AgentState::Working || it.message == parsed.message)
            };
            let after_earlier = earlier.map_or(0, |it| it.since_ms + 1);
            let since_ms = earlier.filter(goes_on).map(|it| it.since_ms);
            Report {
                state,
                kind: parsed.kind,
                since_ms: since_ms.unwrap_or(now_ms().max(after_earlier)),
                message: parsed.message.clone(),
            }
        });
        match (parsed.id, report) {
            (None, None) => self.clear(),
            (None, Some(report)) => self.change(report),
            (Some(id), None) => {
                let beneath = format!("{id}/");
                self.tasks
                    .retain(|other, _| *other != id && !other.starts_with(&beneath));
            }
            (Some(id), Some(report)) => {
                self.tasks.remove(&id);
                let matters = matches!(report.state, AgentState::Working | AgentState::Blocked);
                if matters && self.tasks.len() < MAX_TASKS {
                    self.tasks.insert(id, report);
                }
            }
        }
    }

    fn change(&mut self, report: Report) {
        use AgentState::{Blocked, Done, Error, Idle, Working};
        let (state, since_ms) = (report.state, report.since_ms);
        let earlier = self.root.replace(report);
        if earlier.as_ref().is_some_and(|it| it.since_ms == since_ms) {
            return;
        }
        // A quick turn may be reported only by its end.
        if state == Done && self.awaits_turn() {
            self.rested_ms = self.prompted_ms;
        }
        let soon = Hold::Reaction(self.clock.now() + REACTION_TIME);
        let prompt = Hold::Prompt(self.clock.now() + PROMPT_TIMEOUT);
        let is_blip = |it: &Report| it.state == Working && since_ms - it.since_ms < BLIP_MS;
        let is_still_to_begin =
            !self.has_had_turn && self.prompted_ms > 0 && earlier.as_ref().is_some_and(is_blip);
        self.hold = match (state, self.hold) {
            (Working | Blocked, _) => None,
            (_, Some(Hold::Queued)) => Some(soon),
            (Idle, Some(Hold::Early(due))) if due > self.clock.now() => Some(prompt),
            (Idle, Some(Hold::Early(_))) => Some(soon),
            (Idle, None) if is_still_to_begin => Some(prompt),
            (Idle, None | Some(Hold::Reaction(_))) if !self.has_had_turn => Some(soon),
            (Idle, hold) => hold,
            (Done | Error, _) => None,
        };
        self.has_had_turn |= matches!(state, Blocked | Done | Error);
        self.has_answered = state == Done || (state == Idle && self.has_answered);
        if let Some(rest) = earlier.filter(|it| state == Working && it.state != Blocked) {
            self.rested_ms = rest.since_ms;
        }
    }

    /// For a line that is about to be entered.
    pub fn note_prompt(&mut self) {
        match self.state() {
            Some(AgentState::Idle | AgentState::Done | AgentState::Error) => {
                self.prompted_ms = now_ms();
                self.hold = Some(Hold::Prompt(self.clock.now() + PROMPT_TIMEOUT));
            }
            _ => self.note_key(),
        }
    }

    /// For a task that is about to be entered for a program that has just started.
    pub fn note_first_prompt(&mut self) {
        self.note_prompt();
        if self.state().is_none() {
            self.prompted_ms = now_ms();
            self.hold = Some(Hold::Early(self.clock.now() + FIRST_REPORT_TIMEOUT));
        }
    }

    pub fn note_key(&mut self) {
        self.hold = match (self.state(), self.hold) {
            (None, hold) => hold.filter(|it| matches!(it, Hold::Early(_))),
            (Some(AgentState::Working), _) => Some(Hold::Queued),
            (_, Some(Hold::Prompt(due))) if due > self.clock.now() => self.hold,
            _ => Some(Hold::Reaction(self.clock.now() + REACTION_TIME)),
        };
    }

    /// Whether a prompt has been entered, and has not started a turn.
    pub fn awaits_turn(&self) -> bool {
        matches!(self.hold, Some(Hold::Prompt(_)))
    }

    /// When a prompt was entered, if the program has yet to show that it reports.
    pub fn early_prompt_ms(&self) -> Option<i64> {
        matches!(self.hold, Some(Hold::Early(_))).then_some(self.prompted_ms)
    }

    /// When the prompt was entered that is still in time to start a turn, if there is one.
    pub fn awaited_prompt_ms(&self) -> Option<i64> {
        (self.awaits_turn() && self.is_stale()).then_some(self.prompted_ms)
    }

    /// For a prompt that has been answered with no report at all.
    pub fn note_unreported_turn(&mut self) {
        let after_earlier = self.root.as_ref().map_or(0, |it| it.since_ms + 1);
        self.change(Report {
            state: AgentState::Done,
            kind: None,
            message: None,
            since_ms: now_ms().max(after_earlier),
        });
    }

    /// Whether the program is still in time to act on its latest input.
    pub fn is_stale(&self) -> bool {
        self.changes_at().is_some()
    }

    /// When [`Self::snapshot`] may next change by itself.
    pub fn changes_at(&self) -> Option<Instant> {
        match self.hold? {
            Hold::Prompt(due) | Hold::Reaction(due) => {
                (due > self.clock.now()).then(|| self.clock.wake_time(due))
            }
            Hold::Queued | Hold::Early(_) => None,
        }
    }

    /// A task that is blocked needs the user as much as the program would.
    pub fn snapshot(&self) -> AgentStatus {
        let all = || self.root.iter().chain(self.tasks.values());
        let blocked = all().find(|it| it.state == AgentState::Blocked);
        let is_prompted = self.is_stale();
        AgentStatus {
            report: blocked.or(self.root.as_ref()).cloned(),
            is_busy: all().any(|it| it.state == AgentState::Working),
            is_prompted,
            ignored_prompt: self.awaits_turn() && !is_prompted,
            ..AgentStatus::default()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each step is a report's state, `prompt`, `first`, `key`, `stall`, `resume` or `+SECONDS`, and then what
    /// a waiter sees.
    async fn play(script: &[(&str, &str)]) {
        let mut status = Status::default();
        for (index, (step, expected)) in script.iter().enumerate() {
            match (*step, step.strip_prefix('+')) {
                ("prompt", _) => status.note_prompt(),
                ("first", _) => status.note_first_prompt(),
                ("key", _) => status.note_key(),
                ("stall", _) => status.clock.set_paused(true),
                ("resume", _) => status.clock.set_paused(false),
                (_, Some(seconds)) => {
                    tokio::time::advance(Duration::from_secs(seconds.parse().unwrap())).await
                }
                _ => status.read(&format!("state={step}")),
            }
            let it = status.snapshot();
            let seen = match (it.is_prompted, it.ignored_prompt) {
                (true, _) => "stale",
                (_, true) => "ignored",
                _ => it.report.map_or("none", |report| report.state.name()),
            };
            assert_eq!(seen, *expected, "at step {index}");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn the_turn_before_never_passes_for_the_one_that_was_prompted() {
        play(&[
            ("done", "done"),
            ("prompt", "stale"),
            ("done", "stale"),
            ("idle", "stale"),
            ("+20", "stale"),
            ("working", "working"),
            ("prompt", "working"),
            ("done", "stale"),
            ("working", "working"),
            ("done", "done"),
            ("prompt", "stale"),
            ("+31", "ignored"),
        ])
        .await;
    }

    #[tokio::test(start_paused = true)]
    async fn a_wait_for_the_disk_is_not_counted_against_the_program() {
        play(&[
            ("blocked", "blocked"),
            ("key", "stale"),
            ("stall", "stale"),
            ("+60", "stale"),
            ("resume", "stale"),
            ("+1", "stale"),
            ("+2", "blocked"),
            ("done", "done"),
            ("prompt", "stale"),
            ("+20", "stale"),
            ("stall", "stale"),
            ("+60", "stale"),
            ("resume", "stale"),
            ("+9", "stale"),
            ("+2", "ignored"),
            ("stall", "ignored"),
        ])
        .await;
    }

    #[tokio::test(start_paused = true)]
    async fn a_moment_of_work_while_starting_is_not_the_turn_that_was_prompted() {
        play(&[
            ("idle", "stale"),
            ("prompt", "stale"),
            ("working", "working"),
            ("idle", "stale"),
            ("+29", "stale"),
            ("+2", "ignored"),
            ("working", "working"),
            ("done", "done"),
        ])
        .await;
    }

    #[tokio::test(start_paused = true)]
    async fn a_first_turn_that_is_interrupted_was_not_ignored() {
        let mut status = Status::default();
        status.read("state=idle");
        status.note_prompt();
        status.read("state=working");
        status.root.as_mut().unwrap().since_ms -= BLIP_MS + 10;
        status.read("state=idle");
        tokio::time::advance(2 * PROMPT_TIMEOUT).await;
        let it = status.snapshot();
        assert!(!it.ignored_prompt && !it.is_prompted);
    }

    #[tokio::test(start_paused = true)]
    async fn a_prompt_that_comes_before_the_first_report_must_still_start_a_turn() {
        play(&[
            ("first", "none"),
            ("+60", "none"),
            ("key", "none"),
            ("idle", "stale"),
            ("+29", "stale"),
            ("+2", "ignored"),
            ("working", "working"),
        ])
        .await;
        let much_later = [
            ("first", "none"),
            ("+121", "none"),
            ("idle", "stale"),
            ("+3", "idle"),
        ];
        play(&much_later).await;
    }

    #[test]
    fn an_answer_is_newer_than_its_program_whatever_that_reported_around_the_turn() {
        for reports in [
            "working done",
            "idle clear working done",
            "working done idle",
        ] {
            let began = now_ms();
            let mut status = Status::new();
            assert_eq!(status.answered_after_ms(), None);
            for state in reports.split(' ') {
                status.read(&format!("state={state}"));
            }
            assert!(status.answered_after_ms() >= Some(began), "{reports}");
            status.read("state=working");
            assert_eq!(status.answered_after_ms(), None);
        }
    }

    #[tokio::test]
    async fn a_turn_with_no_report_of_its_start_has_an_answer_newer_than_its_prompt() {
        for earlier in ["done", "idle", "error"] {
            let mut status = Status::default();
            status.read(&format!("state={earlier}"));
            let before = status.snapshot().report;
            status.note_prompt();
            let prompted = status.awaited_prompt_ms();
            assert!(prompted.is_some());
            match earlier {
                "done" => status.note_unreported_turn(),
                _ => status.read("state=done"),
            }
            let it = status.snapshot();
            assert!(!it.is_prompted && it.report != before, "{earlier}");
            assert_eq!(status.state(), Some(AgentState::Done));
            assert_eq!(status.answered_after_ms(), prompted);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_new_program_is_idle_only_once_it_stays_so_and_a_key_holds_only_briefly() {
        play(&[
            ("prompt", "none"),
            ("idle", "stale"),
            ("working", "working"),
            ("idle", "stale"),
            ("+3", "idle"),
            ("blocked", "blocked"),
            ("key", "stale"),
            ("+3", "blocked"),
            ("dancing", "blocked"),
            ("clear", "none"),
        ])
        .await;
    }

    #[test]
    fn tasks_keep_the_program_busy_or_block_it_and_are_bounded() {
        let mut status = Status::default();
        status.read("state=done");
        (0..1000).for_each(|id| status.read(&format!("state=working:id=a/{id}")));
        assert_eq!(status.tasks.len(), MAX_TASKS);
        let it = status.snapshot();
        assert!(it.is_busy && it.report.unwrap().state == AgentState::Done);
        status.read("state=clear:id=a");
        status.read("state=blocked:id=b:kind=permission:msg=TWF5IEk/");
        let it = status.snapshot();
        assert!(!it.is_busy && it.report.unwrap().message.unwrap() == "May I?");
    }
}
