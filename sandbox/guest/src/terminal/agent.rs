//! The requests about the agent on the main terminal: its state, and its last answer.

use std::io;
use std::time::Duration;

use arq_wire::agent::{AgentState, AgentStatus, MAX_ANSWER};
use arq_wire::frame::{HEADER, Kind};
use arq_wire::{Refusal, Reply, Sender, Stream};
use serde::de::DeserializeOwned;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::status::{Status, now_ms};
use super::{MainTerminal, Run};
use crate::children::{Children, own_command};
use crate::outcome::StreamOutcome;
use crate::pipe;
use crate::transcripts::{Answer, MAX_FILES, Turn};

/// An agent's last message can reach its file after the turn has ended.
const WRITE_TIMEOUT: Duration = Duration::from_secs(3);
const LOOK_EVERY: Duration = Duration::from_millis(100);
/// How often to look for the answer to a prompt that no report has followed.
const CHECK_EVERY: Duration = Duration::from_secs(2);
const READ_TIMEOUT: Duration = Duration::from_secs(20);
/// How many of an answer's last letters are looked for on the screen.
const END_LENGTH: usize = 24;
const FRAME: usize = 32 << 10;

impl MainTerminal {
    fn agent_status(&self) -> (AgentStatus, Option<Instant>) {
        let run = self.run.borrow();
        let Some(run) = run.as_ref().filter(|_| self.holds.get() == 0) else {
            return Default::default();
        };
        let status = AgentStatus {
            has_run: true,
            ending: run.ending(),
            seen_ms: self.seen_ms.get(),
            ..run.status.snapshot()
        };
        (status, run.status.changes_at())
    }

    pub(super) fn note_seen(&self) {
        // A report's time may be a little ahead, so that no two are the same.
        let reported = self.agent_status().0.report.map_or(0, |it| it.since_ms);
        self.seen_ms.set(now_ms().max(reported));
        self.changed.notify_waiters();
    }

    /// Sends the status, and again at each change. The gateway asks for each further one with a
    /// byte, so that a flood of reports costs it no more than it chooses.
    pub async fn watch_agent(&self, stream: &mut Stream) -> io::Result<()> {
        stream.sender.message(&Reply::Done).await?;
        let mut sent = None;
        loop {
            let changed = self.changed.notified();
            let (status, due) = self.agent_status();
            if sent.as_ref() != Some(&status) {
                stream.sender.message(&status).await?;
                sent = Some(status);
                if stream.receiver.chunk().await?.is_none() {
                    return Ok(());
                }
                continue;
            }
            tokio::select! {
                () = changed => {}
                () = sleep_until(due.unwrap_or_else(Instant::now)), if due.is_some() => {}
                () = stream.sender.abandoned() => return Ok(()),
            }
        }
    }

    /// Sends the agent's last full answer, from its own record of the conversation, if there is one.
    pub async fn send_answer(
        &self,
        is_seen: bool,
        children: &Children,
        sender: &mut Sender,
    ) -> Result<StreamOutcome, Refusal> {
        let (folders, after_ms) = {
            let run = self.run.borrow();
            let run = run.as_ref().ok_or(Refusal::NotRunning)?;
            (run.transcripts.clone(), run.status.answered_after_ms())
        };
        if is_seen {
            self.note_seen();
        }
        let deadline = Instant::now() + WRITE_TIMEOUT;
        let answer = loop {
            let mut answers: Vec<Answer> = read_records(children, &["answers"], &folders).await?;
            answers.retain(|it| after_ms.is_none_or(|after| it.at_ms > after));
            if !answers.is_empty() || after_ms.is_none() || Instant::now() >= deadline {
                break self.own_among(answers);
            }
            sleep(LOOK_EVERY).await;
        };
        let sending = async {
            sender.message(&Reply::Done).await?;
            for part in answer.as_bytes().chunks(FRAME) {
                sender
                    .frame(Kind::Stdout, [&[0; HEADER], part].concat())
                    .await?;
            }
            Ok(())
        };
        Ok(sending.await.into())
    }

    /// Waits a little for a finished turn's answer to reach the agent's record, so that a checkpoint has it.
    pub async fn last_prompt(&self, children: &Children) -> String {
        let read = |run: &Run| (run.transcripts.clone(), run.status.state());
        let Some((folders, state)) = self.run.borrow().as_ref().map(read) else {
            return String::new();
        };
        let deadline = Instant::now() + WRITE_TIMEOUT;
        loop {
            let reading = read_records::<Option<Turn>>(children, &["last-turn"], &folders);
            let Ok(Some(turn)) = reading.await else {
                return String::new();
            };
            if turn.is_answered || state != Some(AgentState::Done) || Instant::now() >= deadline {
                return turn.prompt;
            }
            sleep(LOOK_EVERY).await;
        }
    }

    /// Claude Code reports as it draws, so it says nothing of a turn that ends between two frames.
    /// Until a report follows the latest prompt, this looks for its answer in the agent's record.
    pub async fn notice_unreported_turn(&self, prompt_end: &str, children: &Children) {
        let awaited = || {
            let run = self.run.borrow();
            let run = run.as_ref()?;
            let prompted_ms = (run.status.awaited_prompt_ms()).or(run.status.early_prompt_ms())?;
            Some((prompted_ms, run.transcripts.clone()))
        };
        let Some((prompted_ms, folders)) = awaited() else {
            return;
        };
        if self.checked_prompt_ms.replace(prompted_ms) == prompted_ms {
            return;
        }
        let early = || self.run.borrow().as_ref()?.status.early_prompt_ms();
        while early() == Some(prompted_ms) {
            self.changed.notified().await;
        }
        let is_awaited = || awaited().is_some_and(|(ms, _)| ms == prompted_ms);
        loop {
            sleep(CHECK_EVERY).await;
            if !is_awaited() {
                return;
            }
            let answers =
                read_records::<Vec<Answer>>(children, &["answers-to", prompt_end], &folders).await;
            // Another agent with the same home may have had the same prompt.
            let is_own =
                |it: &Answer| it.at_ms > prompted_ms && self.shows_end_of(it) != Some(false);
            if is_awaited() && answers.iter().flatten().any(is_own) {
                return self.with_status(Status::note_unreported_turn);
            }
        }
    }

    /// Other agents may write to the same home. This one's answer is that which ends on its screen,
    /// or else the newest.
    fn own_among(&self, answers: Vec<Answer>) -> String {
        let best = answers
            .into_iter()
            .max_by_key(|it| (self.shows_end_of(it) == Some(true), it.at_ms));
        best.map(|it| it.text).unwrap_or_default()
    }

    /// `None` if it has no letters to look for.
    fn shows_end_of(&self, answer: &Answer) -> Option<bool> {
        let letters =
            |text: &str| -> String { text.chars().filter(|c| c.is_alphanumeric()).collect() };
        let mut run = self.run.borrow_mut();
        let screen = letters(
            &run.as_mut()
                .map(|run| run.screen.text())
                .unwrap_or_default(),
        );
        let all = letters(&answer.text);
        let start = all.char_indices().rev().take(END_LENGTH).last();
        start.map(|(start, _)| screen.contains(&all[start..]))
    }
}

/// Runs one of the guest's commands on the agents' records, and parses what it prints.
async fn read_records<T: DeserializeOwned>(
    children: &Children,
    words: &[&str],
    folders: &[String; 2],
) -> io::Result<T> {
    let command = own_command(&[words, &[&folders[0], &folders[1]]].concat());
    let (_child, output) = children.spawn_reading(command)?;
    let mut json = Vec::new();
    // JSON can take six bytes for one.
    let reading = async {
        while json.len() < 6 * MAX_FILES * MAX_ANSWER
            && let Some(bytes) = pipe::read(&output).await
        {
            json.extend_from_slice(&bytes[HEADER..]);
        }
    };
    timeout(READ_TIMEOUT, reading).await?;
    Ok(serde_json::from_slice(&json)?)
}
