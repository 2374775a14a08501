//! Tells the gateway of each change of the main terminal's status, so that `ls` need not ask.

use std::io;
use std::time::Duration;

use arq_wire::{Reply, Stream, TerminalUpdate};
use tokio::time::sleep;

use super::MainTerminal;

/// How long after an update more output is no reason for another.
const OUTPUT_PAUSE: Duration = Duration::from_millis(750);

impl MainTerminal {
    fn update(&self) -> TerminalUpdate {
        TerminalUpdate {
            status: self.status(),
            out_of_memory: (self.run.borrow().as_ref()).is_some_and(|run| run.out_of_memory),
        }
    }

    /// Answers [`Request::WatchTerminal`](arq_wire::Request::WatchTerminal).
    pub async fn watch_status(&self, stream: &mut Stream) -> io::Result<()> {
        stream.sender.message(&Reply::Done).await?;
        loop {
            let sent = self.update();
            stream.sender.message(&sent).await?;
            if stream.receiver.chunk().await?.is_none() {
                return Ok(());
            }
            tokio::select! {
                () = self.state_differs(&sent) => {}
                () = self.output_differs(&sent) => {}
                () = stream.sender.abandoned() => return Ok(()),
            }
        }
    }

    async fn state_differs(&self, sent: &TerminalUpdate) {
        let without_output = |mut update: TerminalUpdate| {
            if let Some(status) = &mut update.status {
                status.last_output_ms = None;
            }
            update
        };
        let sent = without_output(sent.clone());
        while without_output(self.update()) == sent {
            self.changed.notified().await;
        }
    }

    async fn output_differs(&self, sent: &TerminalUpdate) {
        sleep(OUTPUT_PAUSE).await;
        while self.update() == *sent {
            self.output_changed.notified().await;
        }
    }
}
