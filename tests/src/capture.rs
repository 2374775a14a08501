//! Collects a stream in the background, so that a test can wait for what it holds.

use std::io::Read;
use std::sync::{Arc, Condvar, Mutex};
use std::thread;

use crate::PATIENCE;

#[derive(Default)]
struct State {
    bytes: Vec<u8>,
    ended: bool,
}

pub(crate) struct Capture(Arc<(Mutex<State>, Condvar)>);

impl Capture {
    pub fn of(mut stream: impl Read + Send + 'static) -> Self {
        let shared = Arc::new((Mutex::new(State::default()), Condvar::new()));
        let capture = Self(shared.clone());
        thread::spawn(move || {
            let (state, changed) = &*shared;
            let mut chunk = vec![0; 1 << 16];
            while let Ok(len @ 1..) = stream.read(&mut chunk) {
                state.lock().unwrap().bytes.extend_from_slice(&chunk[..len]);
                changed.notify_all();
            }
            state.lock().unwrap().ended = true;
            changed.notify_all();
        });
        capture
    }

    /// Waits until the text so far satisfies `holds`. False if the stream or patience ends first.
    pub fn wait_until(&self, holds: impl Fn(&str) -> bool) -> bool {
        let (state, changed) = &*self.0;
        let holds = |state: &State| holds(&String::from_utf8_lossy(&state.bytes));
        let (state, _) = changed
            .wait_timeout_while(state.lock().unwrap(), PATIENCE, |s| !s.ended && !holds(s))
            .unwrap();
        holds(&state)
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.0.0.lock().unwrap().bytes).into_owned()
    }

    /// Waits for the end of the stream and returns all of it.
    pub fn finish(&self) -> Vec<u8> {
        let (state, changed) = &*self.0;
        let (state, _) = changed
            .wait_timeout_while(state.lock().unwrap(), PATIENCE, |s| !s.ended)
            .unwrap();
        let ended = state.ended;
        let bytes = state.bytes.clone();
        drop(state);
        assert!(ended, "the process has ended, but its output stays open");
        bytes
    }
}
