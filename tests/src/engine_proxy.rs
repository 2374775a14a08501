//! A socket in front of the engine, so that a test can take the engine away from one gateway.

use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};

use crate::container::engine_host;
use crate::{PATIENCE, Scratch};

/// A proxy for Docker's socket. It begins down, with no socket.
#[derive(Default)]
pub struct EngineProxy {
    dir: Scratch,
    listening: Option<(Arc<AtomicBool>, JoinHandle<()>)>,
    trap: Arc<Mutex<Option<Trap>>>,
}

struct Trap {
    /// What the request line must hold.
    words: Vec<String>,
    passes: usize,
    caught: Sender<(Vec<u8>, UnixStream)>,
}

/// A call that is kept from the engine, as if the engine were slow to carry it out.
pub struct Delay(Receiver<(Vec<u8>, UnixStream)>);

/// A call that was held back: its first bytes, and the connection that has the rest.
pub struct DelayedCall(Vec<u8>, UnixStream);

impl Delay {
    /// Waits until the gateway has made the call.
    #[track_caller]
    pub fn wait(self) -> DelayedCall {
        let (start, rest) = self.0.recv_timeout(PATIENCE).expect("no such call came");
        DelayedCall(start, rest)
    }
}

impl DelayedCall {
    /// Changes the first `from` in the call's first bytes to `to`, which must be as long.
    #[track_caller]
    pub fn edited(mut self, from: &str, to: &str) -> Self {
        let mut windows = self.0.windows(from.len());
        let at = windows.position(|it| it == from.as_bytes()).unwrap();
        self.0[at..at + from.len()].copy_from_slice(to.as_bytes());
        self
    }

    /// Lets the call go on to the engine, and its reply back to the caller.
    pub fn resume(self) {
        forward(&self.0, &self.1, connect());
    }

    /// Passes the call on to the engine, after its caller has gone. Returns the reply's status.
    #[track_caller]
    pub fn complete(self) -> u16 {
        let Self(mut request, mut rest) = self;
        rest.set_read_timeout(Some(PATIENCE)).unwrap();
        rest.read_to_end(&mut request).unwrap();
        let mut engine = connect();
        let mut start = [0; "HTTP/1.1 200".len()];
        engine.set_read_timeout(Some(PATIENCE)).unwrap();
        engine.write_all(&request).unwrap();
        engine.read_exact(&mut start).unwrap();
        String::from_utf8_lossy(&start[9..]).parse().unwrap()
    }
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
        let trap = self.trap.clone();
        self.listen(move |client| {
            let engine = connect();
            let trap = trap.clone();
            let ends = (client.try_clone().unwrap(), engine.try_clone().unwrap());
            thread::spawn(move || pass_on(ends.0, ends.1, &trap));
            Some(engine)
        });
    }

    /// Lets `passes` calls through whose request line holds all of `words`, and delays the next.
    pub fn delay(&self, words: &[&str], passes: usize) -> Delay {
        let (caught, delay) = mpsc::channel();
        let words = words.iter().map(|&word| word.to_owned()).collect();
        *self.trap.lock().unwrap() = Some(Trap {
            words,
            passes,
            caught,
        });
        Delay(delay)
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

fn connect() -> UnixStream {
    let socket = engine_host().strip_prefix("unix://");
    UnixStream::connect(socket.expect("the engine must be local")).unwrap()
}

/// The gateway makes one call on each connection, and writes the request line in one piece.
fn pass_on(mut client: UnixStream, engine: UnixStream, trap: &Mutex<Option<Trap>>) {
    let mut start = vec![0; 4096];
    let len = client.read(&mut start).unwrap_or(0);
    start.truncate(len);
    let text = String::from_utf8_lossy(&start);
    let line = text.lines().next().unwrap_or_default();
    let sprung = trap.lock().unwrap().take_if(|trap| {
        let fits = trap.words.iter().all(|word| line.contains(word));
        let is_due = fits && trap.passes == 0;
        trap.passes = trap.passes.saturating_sub(fits.into());
        is_due
    });
    if let Some(trap) = sprung {
        let _ = trap.caught.send((start, client));
    } else {
        forward(&start, &client, engine);
    }
}

/// Sends the engine the `start` of a call, and joins the two connections for the rest.
fn forward(start: &[u8], client: &UnixStream, mut engine: UnixStream) {
    let _ = engine.write_all(start);
    relay(client, &engine);
    relay(&engine, client);
}

fn relay(from: &UnixStream, to: &UnixStream) {
    let mut from = from.try_clone().unwrap();
    let mut to = to.try_clone().unwrap();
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
