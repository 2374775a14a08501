//! Typing a line on the main terminal for someone who is not attached.

use std::cell::Cell;
use std::time::Duration;

use arq_wire::Refusal;
use tokio::time::{Instant, sleep, timeout};

use super::MainTerminal;
use crate::pipe;
use crate::pty::Pty;

/// Agents take an Enter that they see in the same burst as the text for part of a paste. So it
/// comes this long after the program has taken the text, which a busy one does late.
const BEFORE_ENTER: Duration = Duration::from_millis(200);
/// A program that takes single keys has finished starting once its screen stands for this long.
const SETTLED: Duration = Duration::from_millis(500);
/// How long to look for a sign that a healthy program need not give.
const SIGN_TIMEOUT: Duration = Duration::from_secs(5);
/// How long to look for the text on the screen of a program that may show it otherwise, or not at all.
const ECHO_TIMEOUT: Duration = Duration::from_secs(2);
/// How many of the text's last characters are looked for there.
const ECHO_LENGTH: usize = 16;
const READ_TIMEOUT: Duration = Duration::from_secs(10);
/// The kernel announces neither that a terminal's input has been read nor that its mode changed.
const LOOK_EVERY: Duration = Duration::from_millis(10);

impl MainTerminal {
    /// Types `text` and Enter for the program that runs now. None of it reaches a later one.
    pub async fn type_line(&self, text: &str) -> Result<(), Refusal> {
        let pty = self.pty().ok_or(Refusal::NotRunning)?;
        let pressed = Cell::new(false);
        let typing = async {
            self.started(&pty).await;
            let _turn = timeout(READ_TIMEOUT, self.keyboard.lock())
                .await
                .map_err(|_| failed("earlier lines are still being typed, so this one was not"))?;
            if !text.is_empty() {
                let echoes = self.echoes_of(text);
                press(&pty, &self.keys_for(text)).await?;
                pressed.set(true);
                self.taken(&pty).await?;
                if let Some(before) = echoes {
                    self.echoed(text, before).await;
                }
                sleep(BEFORE_ENTER).await;
            }
            press(&pty, "\r").await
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

    /// Several lines go as one paste, if the program takes those, so that only the last Enter counts.
    fn keys_for(&self, text: &str) -> String {
        let run = self.run.borrow();
        let keys = text.replace('\n', "\r");
        if text.contains('\n') && run.as_ref().is_some_and(|run| run.screen.takes_pastes()) {
            format!("\x1b[200~{}\x1b[201~", keys.replace('\x1b', ""))
        } else {
            keys
        }
    }

    /// Waits for a new program's prompt. Keys that come before it are read in one burst, or dropped.
    async fn started(&self, pty: &Pty) {
        let mut last_whole_lines = Instant::now();
        let mut is_starting = || {
            let mut run = self.run.borrow_mut();
            let Some(run) = &mut *run else { return false };
            if pty.reads_whole_lines() {
                last_whole_lines = Instant::now();
            }
            let quiet = run.last_output.and_then(|time| time.elapsed().ok());
            let prompts =
                quiet.is_some_and(|quiet| quiet.min(last_whole_lines.elapsed()) > SETTLED);
            run.starting
                .take_if(|since| prompts || since.elapsed() > SIGN_TIMEOUT);
            run.starting.is_some()
        };
        while is_starting() {
            sleep(LOOK_EVERY).await;
        }
    }

    /// Waits until the program has read all its input and then printed something. Reading alone
    /// proves little, as agents read on one thread and handle keys on another.
    async fn taken(&self, pty: &Pty) -> Result<(), Refusal> {
        let last_output = || self.run.borrow().as_ref().and_then(|run| run.last_output);
        let began = Instant::now();
        let mut last_unread = began;
        let mut output_then = last_output();
        while !pty.reads_whole_lines() {
            sleep(LOOK_EVERY).await;
            if pty.has_unread_input() {
                if began.elapsed() > READ_TIMEOUT {
                    return Err(failed(
                        "the program is not reading its input; the text is typed, but not Enter",
                    ));
                }
                last_unread = Instant::now();
                output_then = last_output();
            } else if last_output() != output_then || last_unread.elapsed() > SIGN_TIMEOUT {
                break;
            }
        }
        Ok(())
    }

    /// Waits for the screen to show `text` once more than `before`. What a busy agent prints first
    /// may be a spinner or a redraw, with the keys still in its queue.
    async fn echoed(&self, text: &str, before: usize) {
        let deadline = Instant::now() + ECHO_TIMEOUT;
        while self.echoes_of(text) == Some(before) && Instant::now() < deadline {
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
}

async fn press(pty: &Pty, keys: &str) -> Result<(), Refusal> {
    let written = timeout(READ_TIMEOUT, pipe::write(&pty.writer, keys.as_bytes())).await;
    Ok(written.map_err(|_| failed("the program is not reading its input"))??)
}

fn failed(why: &str) -> Refusal {
    Refusal::Failed(why.into())
}
