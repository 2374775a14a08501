//! Typing a line on the main terminal for someone who is not attached.

use std::time::Duration;

use arq_wire::Refusal;
use tokio::time::{sleep, timeout};

use super::MainTerminal;
use crate::pipe;
use crate::pty::Pty;

/// Agents take an Enter that they see in the same burst as the text for part of a paste. So it
/// comes this long after the program has taken the text, which a busy one does late.
const BEFORE_ENTER: Duration = Duration::from_millis(200);
/// A program that shows no sign of the text gets its Enter after this.
const LONGEST_TAKING: Duration = Duration::from_secs(5);
const LONGEST_WAIT: Duration = Duration::from_secs(10);
/// The kernel does not announce that a terminal's input has been read.
const LOOK_EVERY: Duration = Duration::from_millis(10);

impl MainTerminal {
    pub async fn type_line(&self, text: &str) -> Result<(), Refusal> {
        let _turn = timeout(LONGEST_WAIT, self.keyboard.lock())
            .await
            .map_err(|_| Refusal::Failed("earlier text is still being typed".into()))?;
        let pty = self.pty().ok_or(Refusal::NotRunning)?;
        if !text.is_empty() {
            press(&pty, &self.keys_for(text)).await?;
            let _ = timeout(LONGEST_TAKING, self.taken(&pty)).await;
            sleep(BEFORE_ENTER).await;
        }
        press(&pty, "\r").await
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

    /// Waits until the program has read all its input and then printed something. Reading alone
    /// proves little, as agents read on one thread and handle keys on another.
    async fn taken(&self, pty: &Pty) {
        let last_output = || self.run.borrow().as_ref().and_then(|run| run.last_output);
        let mut before = last_output();
        while self.pty().is_some() && !pty.reads_whole_lines() {
            sleep(LOOK_EVERY).await;
            if pty.has_unread_input() {
                before = last_output();
            } else if last_output() != before {
                return;
            }
        }
    }
}

async fn press(pty: &Pty, keys: &str) -> Result<(), Refusal> {
    let written = timeout(LONGEST_WAIT, pipe::write(&pty.writer, keys.as_bytes())).await;
    Ok(written.map_err(|_| Refusal::Failed("the program is not reading its input".into()))??)
}
