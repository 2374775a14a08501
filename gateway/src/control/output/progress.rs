//! A status line that shows on a terminal once a command has been silent for a second.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep};

use crate::session::{Output, Stream};

const TICK: Duration = Duration::from_millis(250);
const ERASE_LINE: &str = "\x1b[K";

/// Stands between a command and its channel, so that the line is erased before anything else is
/// written. It is not drawn over a prompt, nor once stdout has begun.
pub struct StatusLine {
    output: Arc<dyn Output>,
    state: Mutex<State>,
}

struct State {
    is_on: bool,
    /// The number of seconds in the line, while it is on the screen.
    drawn: Option<u64>,
    last_write: Instant,
    /// The stream whose last write ended in the middle of a line.
    open_line: Option<Stream>,
}

impl StatusLine {
    /// One that never shows.
    pub fn off(output: Arc<dyn Output>) -> Self {
        let state = State {
            is_on: false,
            drawn: None,
            last_write: Instant::now(),
            open_line: None,
        };
        Self {
            output,
            state: Mutex::new(state),
        }
    }

    pub fn on(output: Arc<dyn Output>) -> Self {
        let mut line = Self::off(output);
        line.state.get_mut().is_on = true;
        line
    }

    /// Shows `label`, and for how long nothing has been written, until `work` is done.
    pub async fn during<T>(&self, label: &str, work: impl Future<Output = T>) -> T {
        let ticking = async {
            while self.tick(label).await {
                sleep(TICK).await;
            }
            std::future::pending().await
        };
        tokio::select! {
            biased;
            done = work => done,
            never = ticking => never,
        }
    }

    /// Erases the line for good.
    pub async fn turn_off(&self) {
        let mut state = self.state.lock().await;
        state.is_on = false;
        self.erase(&mut state).await;
    }

    pub async fn open_line(&self) -> Option<Stream> {
        self.state.lock().await.open_line
    }

    /// Draws the line if it is due. Returns whether it is still on.
    async fn tick(&self, label: &str) -> bool {
        let mut state = self.state.lock().await;
        let seconds = state.last_write.elapsed().as_secs();
        if state.is_on && state.open_line.is_none() && seconds > state.drawn.unwrap_or(0) {
            state.drawn = Some(seconds);
            let line = format!("arq: {label} ({seconds}s){ERASE_LINE}\r");
            self.output.write(Stream::Stderr, line.into()).await;
        }
        state.is_on
    }

    async fn erase(&self, state: &mut State) {
        if state.drawn.take().is_some() {
            self.output.write(Stream::Stderr, ERASE_LINE.into()).await;
        }
    }
}

#[async_trait]
impl Output for StatusLine {
    async fn write(&self, stream: Stream, data: Bytes) {
        let Some(&last) = data.last() else {
            return;
        };
        let mut state = self.state.lock().await;
        self.erase(&mut state).await;
        state.is_on &= stream == Stream::Stderr;
        state.last_write = Instant::now();
        state.open_line = (last != b'\n').then_some(stream);
        self.output.write(stream, data).await;
    }

    async fn end(&self) {
        self.output.end().await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Default)]
    struct Screen(parking_lot::Mutex<String>);

    #[async_trait]
    impl Output for Screen {
        async fn write(&self, _: Stream, data: Bytes) {
            self.0.lock().push_str(str::from_utf8(&data).unwrap());
        }

        async fn end(&self) {}
    }

    /// What the user gets if a command writes `first`, works for `millis`, and prints a line.
    async fn shown(
        make: fn(Arc<dyn Output>) -> StatusLine,
        first: (Stream, &'static str),
        millis: u64,
    ) -> String {
        let screen = Arc::new(Screen::default());
        let line = make(screen.clone());
        let work = async {
            line.write(first.0, first.1.into()).await;
            sleep(Duration::from_millis(millis)).await;
            line.write(Stream::Stdout, "done\n".into()).await;
        };
        line.during("working", work).await;
        screen.0.lock().clone()
    }

    #[tokio::test(start_paused = true)]
    async fn only_what_takes_over_a_second_shows_progress_and_only_on_a_terminal() {
        let nothing = (Stream::Stderr, "");
        assert_eq!(shown(StatusLine::on, nothing, 900).await, "done\n");
        assert_eq!(shown(StatusLine::off, nothing, 2500).await, "done\n");
        assert_eq!(
            shown(StatusLine::on, nothing, 2500).await,
            "arq: working (1s)\x1b[K\rarq: working (2s)\x1b[K\r\x1b[Kdone\n"
        );
    }

    #[tokio::test(start_paused = true)]
    async fn progress_stays_out_of_a_prompt_and_of_output_that_has_begun() {
        assert_eq!(
            shown(StatusLine::on, (Stream::Stderr, "Sure? "), 5000).await,
            "Sure? done\n"
        );
        assert_eq!(
            shown(StatusLine::on, (Stream::Stdout, "row\n"), 5000).await,
            "row\ndone\n"
        );
    }
}
