//! Takes the log's lines to a thread of their own, so that a reader who stalls blocks nobody.

use std::io::{self, Write};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

/// The bytes that may wait. Further lines are dropped, and counted.
const CAPACITY: usize = 4 << 20;

/// Each write to it is one whole line, and never waits.
#[derive(Default)]
pub struct LogQueue {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    waiting: Vec<u8>,
    dropped: u64,
    is_writing: bool,
}

impl LogQueue {
    /// Starts the thread. Once `output` takes lines again, `report` is told how many were dropped.
    pub fn start(
        mut output: impl Write + Send + 'static,
        report: impl Fn(u64) + Send + 'static,
    ) -> io::Result<Arc<Self>> {
        let queue = Arc::new(Self::default());
        let own = queue.clone();
        std::thread::Builder::new()
            .name("log".into())
            .spawn(move || {
                loop {
                    let (lines, dropped) = own.take();
                    // At once, while there is room for the line that says so.
                    if dropped > 0 {
                        report(dropped);
                    }
                    // There is nowhere to tell of a log that cannot be written.
                    let _ = output.write_all(&lines);
                }
            })?;
        Ok(queue)
    }

    /// Waits until all is written, but for no longer than `timeout`.
    pub fn drain(&self, timeout: Duration) {
        let is_busy = |state: &mut State| state.is_writing || state.has_work();
        self.changed
            .wait_while_for(&mut self.state.lock(), is_busy, timeout);
    }

    /// Waits for lines. Returns them, and how many were dropped after them.
    fn take(&self) -> (Vec<u8>, u64) {
        let mut state = self.state.lock();
        state.is_writing = false;
        self.changed.notify_all();
        self.changed
            .wait_while(&mut state, |state| !state.has_work());
        state.is_writing = true;
        (
            std::mem::take(&mut state.waiting),
            std::mem::take(&mut state.dropped),
        )
    }
}

impl State {
    fn has_work(&self) -> bool {
        !self.waiting.is_empty() || self.dropped > 0
    }
}

impl Write for &LogQueue {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let mut state = self.state.lock();
        if state.waiting.len() + line.len() <= CAPACITY {
            state.waiting.extend_from_slice(line);
        } else {
            state.dropped += 1;
        }
        self.changed.notify_all();
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader};
    use std::sync::mpsc;

    use super::*;

    #[test]
    fn a_full_pipe_blocks_nobody_and_each_line_is_written_or_counted() {
        let (reader, writer) = io::pipe().unwrap();
        let (reports, reported) = mpsc::channel();
        let queue = LogQueue::start(writer, move |count| reports.send(count).unwrap()).unwrap();
        let line = "x".repeat(1023) + "\n";
        let total = 3 * CAPACITY / line.len();
        for _ in 0..total {
            (&*queue).write_all(line.as_bytes()).unwrap();
        }
        queue.drain(Duration::from_millis(10));

        let reading = std::thread::spawn(|| {
            let lines = BufReader::new(reader).lines().map(Result::unwrap);
            lines.take_while(|line| line.len() == 1023).count()
        });
        queue.drain(Duration::from_secs(60));
        (&*queue).write_all(b"end\n").unwrap();
        let dropped: u64 = reported.try_iter().sum();
        assert!(dropped > 0);
        assert_eq!(reading.join().unwrap() + dropped as usize, total);
    }
}
