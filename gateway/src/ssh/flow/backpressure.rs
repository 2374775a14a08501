//! Slows a client whose input is not being read, without stopping its other channels.
//!
//! russh refills a channel's window on receipt, not on use, and waiting in its `data` callback
//! stops the whole connection, including the window updates that the reader may be waiting for.
//! So the wait is short, and a channel far behind has its window refilled by two bytes at a time.
//! That size is the connection's, not the channel's, so it is lifted while another channel
//! uploads; the stalled channel's queue then takes the excess.

use std::time::{Duration, Instant};

use russh::ChannelId;

use super::input::InputSender;

/// Each channel's window. A smaller one breaks uploads during a key exchange.
pub const WINDOW: u32 = 2 << 20;

const WAIT_ABOVE: u64 = 2 << 20;
const TRICKLE_ABOVE: u64 = 4 << 20;
const CATCH_UP_TIMEOUT: Duration = Duration::from_millis(2);
const UPLOAD_LINGERS: Duration = Duration::from_millis(50);
/// The least size at which russh still refills, and so still asks for the next size.
const TRICKLE: u32 = 2;

/// Paces the input of one connection.
#[derive(Default)]
pub struct Backpressure {
    /// The last channel that used up a window while its reader kept up. Keystrokes never do.
    upload: Option<(ChannelId, Instant)>,
}

impl Backpressure {
    fn sibling_uploads(&self, channel: ChannelId) -> bool {
        self.upload
            .is_some_and(|(other, when)| other != channel && when.elapsed() < UPLOAD_LINGERS)
    }

    /// The size of the connection's next window refill, after one of `channel`.
    pub fn next_window(&mut self, channel: ChannelId, backlog: u64) -> u32 {
        if backlog <= TRICKLE_ABOVE {
            self.upload = Some((channel, Instant::now()));
        } else if !self.sibling_uploads(channel) {
            return TRICKLE;
        }
        WINDOW
    }

    /// Queues a packet, and gives a reader that is behind a moment to catch up.
    pub async fn deliver(&self, channel: ChannelId, input: &InputSender, data: &[u8]) {
        input.push(data).await;
        if input.backlog() > WAIT_ABOVE && !self.sibling_uploads(channel) {
            let caught_up = async {
                while input.backlog() > WAIT_ABOVE {
                    input.progress().await;
                }
            };
            let _ = tokio::time::timeout(CATCH_UP_TIMEOUT, caught_up).await;
        }
    }
}
