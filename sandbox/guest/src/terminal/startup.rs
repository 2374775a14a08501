//! Waiting until a new program on the main terminal is ready for input.

use std::path::Path;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::typing::{LOOK_EVERY, SETTLED, SIGN_TIMEOUT};
use super::{MainTerminal, Run};
use crate::pty::Pty;
use crate::usage;

/// How long a new agent may take to report, for as long as it keeps the processor busy.
const START_TIMEOUT: Duration = Duration::from_secs(45);
/// Commands that draw a screen before they take input, so that their silence is no sign of being ready.
const AGENTS: [&str; 2] = ["claude", "codex"];
/// A program that has used no processor time for this long has finished starting.
const QUIET: Duration = Duration::from_secs(2);
const SAMPLE_EVERY: Duration = Duration::from_millis(100);

fn is_agent(program: &str) -> bool {
    AGENTS.iter().any(|it| Path::new(program).ends_with(it))
}

impl Run {
    /// Whether it is new, and still in time to make its first report.
    pub(super) fn may_yet_report(&self) -> bool {
        let is_new = |since| self.status.clock.now() < since + START_TIMEOUT;
        self.status.state().is_none() && self.starting.is_some_and(is_new)
    }

    fn is_agent_yet_to_draw(&mut self) -> bool {
        let name = match &self.words[..] {
            // A wrapper such as `sh -c SCRIPT NAME`.
            [_, flag, _, name, ..] if flag == "-c" && !is_agent(&self.words[0]) => name,
            [name, ..] => name,
            [] => return false,
        };
        self.may_yet_report() && is_agent(name) && self.screen.text().trim().is_empty()
    }
}

impl MainTerminal {
    /// Whether the program is a profile's command that nothing has been typed for.
    pub(super) fn is_new_command(&self) -> bool {
        let run = self.run.borrow();
        run.as_ref()
            .is_some_and(|run| run.starting.is_some() && !run.words.is_empty())
    }

    async fn drawn(&self) {
        let is_awaited = || (self.run.borrow_mut().as_mut()).is_some_and(Run::is_agent_yet_to_draw);
        while is_awaited() {
            sleep(SAMPLE_EVERY).await;
        }
    }

    /// Waits for a new program to report. One that has gone quiet without a report is no agent.
    pub(super) async fn reported(&self) {
        self.drawn().await;
        let is_awaited = || self.run.borrow().as_ref().is_some_and(Run::may_yet_report);
        let (mut used, mut busy_at) = (usage::others_cpu_ms(), self.now());
        while is_awaited() && self.now() < busy_at + QUIET {
            sleep(SAMPLE_EVERY).await;
            // An idle program uses a clock tick now and then.
            if usage::others_cpu_ms() > used + 20 {
                (used, busy_at) = (usage::others_cpu_ms(), self.now());
            }
        }
    }

    /// Waits for a new program's prompt. Keys that come before it are read in one burst, or dropped.
    pub(super) async fn started(&self, pty: &Pty) {
        self.drawn().await;
        let mut last_unready = Instant::now();
        let mut is_starting = || {
            let mut run = self.run.borrow_mut();
            let Some(run) = &mut *run else { return false };
            let (now, is_stalled) = (run.status.clock.now(), run.status.clock.is_paused());
            if pty.reads_whole_lines() || is_stalled {
                last_unready = Instant::now();
            }
            let quiet = run.last_output.and_then(|time| time.elapsed().ok());
            let prompts = quiet.is_some_and(|quiet| quiet.min(last_unready.elapsed()) > SETTLED);
            // A program that reports says itself when it is ready, though Codex does so twice.
            match run.status.age() {
                Some(age) => run.starting.take_if(|since| {
                    (age > SETTLED && !is_stalled) || now > *since + START_TIMEOUT
                }),
                None => run
                    .starting
                    .take_if(|since| prompts || now > *since + SIGN_TIMEOUT),
            };
            run.starting.is_some()
        };
        while is_starting() {
            sleep(LOOK_EVERY).await;
        }
    }
}
