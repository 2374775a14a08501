//! Typing a line, or pressing keys, on the main terminal for someone who is not attached.
//!
//! The program's deadlines are on its own clock, which stands still while it waits for the disk.

use std::cell::Cell;
use std::pin::pin;
use std::time::Duration;

use arq_wire::agent::AgentState;
use arq_wire::{Key, Refusal};
use tokio::sync::MutexGuard;
use tokio::time::{sleep, timeout};

use super::MainTerminal;
use super::status::Status;
use crate::pipe;
use crate::pty::Pty;

/// Agents take an Enter that they see in the same burst as the text for part of a paste. So it
/// comes this long after the program has taken the text, which a busy one does late.
const BEFORE_ENTER: Duration = Duration::from_millis(200);
/// A program that takes single keys has finished starting once its screen stands for this long.
pub(super) const SETTLED: Duration = Duration::from_millis(500);
/// How long to look for a sign that a healthy program need not give.
pub(super) const SIGN_TIMEOUT: Duration = Duration::from_secs(5);
/// How long to look for the text on the screen of a program that may show it otherwise, or not at all.
const ECHO_TIMEOUT: Duration = Duration::from_secs(2);
/// How many of the text's last characters are looked for there.
const ECHO_LENGTH: usize = 16;
const READ_TIMEOUT: Duration = Duration::from_secs(10);
/// The kernel announces neither that a terminal's input has been read nor that its mode changed.
pub(super) const LOOK_EVERY: Duration = Duration::from_millis(10);
/// An agent that has not begun this long after Enter has taken that for part of the text.
const ENTER_TIMEOUT: Duration = Duration::from_secs(2);
const MORE_ENTERS: usize = 2;
/// Ctrl-K and Ctrl-U, which cut all after and before the cursor.
const CLEAR_LINE: [&str; 2] = ["\x0b", "\x15"];
/// So that Escape is not read as the start of the next key.
const BETWEEN_KEYS: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Line {
    /// Whatever a user might type.
    Typed,
    /// A task for an agent. It is pasted, so that no character of it is a shortcut.
    Prompt,
}

impl MainTerminal {
    pub async fn type_line(&self, text: &str) -> Result<(), Refusal> {
        self.give(text, Line::Typed).await
    }

    pub async fn prompt(&self, text: &str) -> Result<(), Refusal> {
        self.give(text, Line::Prompt).await
    }

    /// Types `text` and Enter for the program that runs now. None of it reaches a later one.
    async fn give(&self, text: &str, line: Line) -> Result<(), Refusal> {
        let pty = self.pty().ok_or(Refusal::NotRunning)?;
        let pressed = Cell::new(false);
        let typing = async {
            let is_first = line == Line::Prompt && self.is_new_command();
            if line == Line::Prompt {
                self.reported().await;
            }
            self.started(&pty).await;
            let _turn = self.take_keyboard().await?;
            let state = self
                .with_status(|it| it.state())
                .filter(|_| line == Line::Prompt);
            if state == Some(AgentState::Blocked) {
                return Err(failed("the agent waits for an answer"));
            }
            if state.is_some() && self.takes_pastes() {
                self.paste_prompt(&pty, text).await?;
            } else if !text.is_empty() {
                let echoes = self.echoes_of(text);
                self.press(&pty, &self.keys_for(text, line)).await?;
                pressed.set(true);
                self.taken(&pty).await?;
                if let Some(before) = echoes {
                    self.echoed(text, before).await;
                }
                sleep(BEFORE_ENTER).await;
            }
            self.enter(&pty, text, is_first).await
        };
        tokio::select! {
            biased;
            () = self.ended.notified() => {}
            typed = typing => return typed,
        }
        // The text itself may have ended it, as `q` ends a pager.
        if pressed.get() && !pty.has_unread_input() {
            Ok(())
        } else {
            Err(failed("the program ended before it read the text"))
        }
    }

    /// Puts `text`, and nothing else, into an agent's input line.
    async fn paste_prompt(&self, pty: &Pty, text: &str) -> Result<(), Refusal> {
        for key in CLEAR_LINE {
            self.press(pty, key).await?;
            sleep(BETWEEN_KEYS).await;
        }
        let screen = || self.run.borrow_mut().as_mut().map(|run| run.screen.text());
        let before = screen();
        // Enter would complete a last word such as `@file`, or take a backslash for a line's end.
        // Agents drop the space that prevents that.
        let last_word = text.rsplit(char::is_whitespace).next().unwrap_or_default();
        let space = if last_word.contains(['@', '$', '\\']) {
            " "
        } else {
            ""
        };
        self.press(pty, &self.keys_for(&format!("{text}{space}"), Line::Prompt))
            .await?;
        self.taken(pty).await?;
        let deadline = self.now() + READ_TIMEOUT;
        while screen() == before {
            if self.now() > deadline {
                return Err(failed(
                    "the agent did not take the prompt, and may have a menu open; see `peek`, and close it with `send --key Escape`",
                ));
            }
            sleep(LOOK_EVERY).await;
        }
        sleep(BEFORE_ENTER).await;
        Ok(())
    }

    pub async fn press_keys(&self, keys: &[Key]) -> Result<(), Refusal> {
        let pty = self.pty().ok_or(Refusal::NotRunning)?;
        self.started(&pty).await;
        let _turn = self.take_keyboard().await?;
        for key in keys {
            self.with_status(Status::note_key);
            match key {
                Key::Press(bytes) => self.press(&pty, &self.in_current_mode(bytes)).await?,
                Key::Paste(text) => {
                    self.press(&pty, &self.keys_for(text, Line::Prompt)).await?;
                    self.taken(&pty).await?;
                    sleep(SETTLED).await;
                }
            }
            sleep(BETWEEN_KEYS).await;
        }
        Ok(())
    }

    async fn take_keyboard(&self) -> Result<MutexGuard<'_, ()>, Refusal> {
        let turn = timeout(READ_TIMEOUT, self.keyboard.lock()).await;
        turn.map_err(|_| failed("earlier lines are still being typed, so this one was not"))
    }

    pub(super) fn with_status<T: Default>(&self, act: impl FnOnce(&mut Status) -> T) -> T {
        let done = self
            .run
            .borrow_mut()
            .as_mut()
            .map(|run| act(&mut run.status));
        self.changed.notify_waiters();
        done.unwrap_or_default()
    }

    fn takes_pastes(&self) -> bool {
        (self.run.borrow().as_ref()).is_some_and(|run| run.screen.takes_pastes())
    }

    fn in_current_mode(&self, key: &str) -> String {
        let run = self.run.borrow();
        let is_application = run
            .as_ref()
            .is_some_and(|run| run.screen.has_application_cursor_keys());
        match key.strip_prefix("\x1b[") {
            Some(letter @ ("A" | "B" | "C" | "D" | "H" | "F")) if is_application => {
                format!("\x1bO{letter}")
            }
            _ => key.into(),
        }
    }

    /// Presses Enter, and again if an agent's state shows that it has not taken the line. An agent's own
    /// command starts no turn, and may open a menu in which Enter would choose.
    async fn enter(&self, pty: &Pty, text: &str, is_first: bool) -> Result<(), Refusal> {
        let starts_turn = !text.trim().is_empty() && !text.starts_with(['/', '!']);
        self.with_status(match (starts_turn, is_first) {
            (true, true) => Status::note_first_prompt,
            (true, false) => Status::note_prompt,
            (false, _) => Status::note_key,
        });
        self.press(pty, "\r").await?;
        let awaits_turn =
            || (self.run.borrow().as_ref()).is_some_and(|run| run.status.awaits_turn());
        for _ in (0..MORE_ENTERS).filter(|_| starts_turn && self.takes_pastes()) {
            let deadline = self.now() + ENTER_TIMEOUT;
            while awaits_turn() && self.now() < deadline {
                sleep(LOOK_EVERY).await;
            }
            if !awaits_turn() || pty.has_unread_input() {
                break;
            }
            self.press(pty, "\r").await?;
        }
        Ok(())
    }

    /// Several lines go as one paste, if the program takes those, so that only the last Enter counts.
    fn keys_for(&self, text: &str, line: Line) -> String {
        let keys = text.replace('\n', "\r");
        if (line == Line::Prompt || text.contains('\n')) && self.takes_pastes() {
            format!("\x1b[200~{}\x1b[201~", keys.replace('\x1b', ""))
        } else {
            keys
        }
    }

    /// Waits until the program has read all its input and then printed something. Reading alone
    /// proves little, as agents read on one thread and handle keys on another.
    async fn taken(&self, pty: &Pty) -> Result<(), Refusal> {
        let last_output = || self.run.borrow().as_ref().and_then(|run| run.last_output);
        let began = self.now();
        let mut last_unread = began;
        let mut output_then = last_output();
        while !pty.reads_whole_lines() {
            sleep(LOOK_EVERY).await;
            if pty.has_unread_input() {
                if self.now() > began + READ_TIMEOUT {
                    return Err(failed(
                        "the program is not reading its input; the text is typed, but not Enter",
                    ));
                }
                last_unread = self.now();
                output_then = last_output();
            } else if last_output() != output_then || self.now() > last_unread + SIGN_TIMEOUT {
                break;
            }
        }
        Ok(())
    }

    /// Waits for the screen to show `text` once more than `before`. What a busy agent prints first
    /// may be a spinner or a redraw, with the keys still in its queue.
    async fn echoed(&self, text: &str, before: usize) {
        let deadline = self.now() + ECHO_TIMEOUT;
        while self.echoes_of(text) == Some(before) && self.now() < deadline {
            sleep(LOOK_EVERY).await;
        }
    }

    /// How often the screen shows the end of `text`, however it is wrapped. `None` unless it is one
    /// line for a line editor, which is known by its taking pastes.
    fn echoes_of(&self, text: &str) -> Option<usize> {
        let mut run = self.run.borrow_mut();
        let screen = &mut run.as_mut()?.screen;
        if !screen.takes_pastes() || text.contains('\n') {
            return None;
        }
        let visible = |text: &str| text.split_whitespace().collect::<String>();
        let text = visible(text);
        let (start, _) = text.char_indices().rev().take(ECHO_LENGTH).last()?;
        Some(visible(&screen.text()).matches(&text[start..]).count())
    }

    async fn press(&self, pty: &Pty, keys: &str) -> Result<(), Refusal> {
        let deadline = self.now() + READ_TIMEOUT;
        let mut writing = pin!(pipe::write(&pty.writer, keys.as_bytes()));
        while self.now() < deadline {
            if let Ok(written) = timeout(BETWEEN_KEYS, &mut writing).await {
                return Ok(written?);
            }
        }
        Err(failed("the program is not reading its input"))
    }
}

fn failed(why: &str) -> Refusal {
    Refusal::Failed(why.into())
}
