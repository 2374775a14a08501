//! A socket in front of the engine, so that a test can take the engine away from one gateway.

use std::io;
use std::net::Shutdown;
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};

use crate::Scratch;
use crate::container::engine_host;

/// It begins down, with no socket.
#[derive(Default)]
pub struct EngineProxy {
    dir: Scratch,
    listening: Option<(Arc<AtomicBool>, JoinHandle<()>)>,
}

impl EngineProxy {
    /// The line for the config's `[engine]` table.
    pub fn setting(&self) -> String {
        format!("host = 'unix://{}'", self.socket())
    }

    pub fn socket(&self) -> String {
        self.dir.path("engine.sock")
    }

    /// Passes connections on to the engine.
    pub fn up(&mut self) {
        let engine = engine_host()
            .strip_prefix("unix://")
            .expect("the engine must be local");
        self.listen(move |client| {
            let engine = UnixStream::connect(engine).unwrap();
            relay(client, &engine);
            relay(&engine, client);
            Some(engine)
        });
    }

    /// Accepts connections and never answers.
    pub fn hang(&mut self) {
        self.listen(|_| None);
    }

    /// Cuts every connection and removes the socket.
    pub fn down(&mut self) {
        if let Some((stop, thread)) = self.listening.take() {
            stop.store(true, Ordering::SeqCst);
            // Only a connection wakes the thread from `accept`.
            let _ = UnixStream::connect(self.socket());
            let _ = thread.join();
            self.dir.remove("engine.sock");
        }
    }

    fn listen(&mut self, serve: impl Fn(&UnixStream) -> Option<UnixStream> + Send + 'static) {
        self.down();
        let listener = UnixListener::bind(self.socket()).unwrap();
        let stop = Arc::new(AtomicBool::new(false));
        let stopped = stop.clone();
        let thread = thread::spawn(move || {
            let mut open = Vec::new();
            for client in listener.incoming().map_while(Result::ok) {
                if stopped.load(Ordering::SeqCst) {
                    break;
                }
                open.extend(serve(&client));
                open.push(client);
            }
            for stream in open {
                let _ = stream.shutdown(Shutdown::Both);
            }
        });
        self.listening = Some((stop, thread));
    }
}

fn relay(from: &UnixStream, to: &UnixStream) {
    let (mut from, mut to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
    thread::spawn(move || {
        let _ = io::copy(&mut from, &mut to);
        let _ = to.shutdown(Shutdown::Write);
    });
}

impl Drop for EngineProxy {
    fn drop(&mut self) {
        self.down();
    }
}
