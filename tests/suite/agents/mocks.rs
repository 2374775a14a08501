//! The servers in `tests/agents`, each on a port of loopback.

use std::io::{BufRead, BufReader};
use std::sync::{Condvar, Mutex};
use std::time::Duration;

use arq_tests::{Process, Scratch, python};

/// What the model API demands, and no sandbox may learn.
pub const KEY: &str = "sk-real-5f0c1e7a9b3d4c68";

/// How many tests may run real agents at once. Each agent reads a program of 300 MB as it starts, and
/// a dozen of them on two cores and a slow disk would take longer than a test waits.
const MAX_MODELS: usize = 4;
static MODELS: Mutex<usize> = Mutex::new(0);
static MODEL_ENDED: Condvar = Condvar::new();

/// One of the [`MAX_MODELS`] places.
struct Permit;

impl Permit {
    fn acquire() -> Self {
        let free = MODEL_ENDED.wait_while(MODELS.lock().unwrap(), |it| *it == MAX_MODELS);
        *free.unwrap() += 1;
        Self
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        *MODELS.lock().unwrap() -= 1;
        MODEL_ENDED.notify_one();
    }
}

/// Ended with the value.
pub struct Mock {
    pub port: u16,
    /// Logs each request to stderr.
    pub process: Process,
    pub dir: Scratch,
    _permit: Option<Permit>,
}

impl Mock {
    /// A model that runs whatever a prompt has between `<run>` and `</run>`.
    pub fn model_api() -> Self {
        let permit = Permit::acquire();
        let dir = Scratch::default();
        let key_file = dir.write("key", KEY);
        Self::start("model_api.py", &[&key_file], dir, Some(permit))
    }

    /// The bodies of all the requests that the model has had.
    pub fn prompts(&self) -> String {
        std::fs::read_to_string(self.dir.path("requests")).unwrap_or_default()
    }

    /// The tokens of all its replies: input, output, and read from the cache.
    pub fn served(&self) -> [u64; 3] {
        let replies = std::fs::read_to_string(self.dir.path("requests.served")).unwrap();
        let counts = |at| {
            replies
                .lines()
                .map(move |it| it.split(' ').nth(at).unwrap().parse::<u64>().unwrap())
        };
        [0, 1, 2].map(|at| counts(at).sum())
    }

    /// Serves pip, apt and git, to requests with exactly this `Authorization`.
    pub fn repositories(scheme: &str, authorization: Option<&str>) -> Self {
        let dir = Scratch::default();
        let folder = dir.path("");
        let mut args = vec![folder.as_str(), scheme];
        args.extend(authorization);
        Self::start("repositories.py", &args, dir, None)
    }

    fn start(script: &str, args: &[&str], dir: Scratch, permit: Option<Permit>) -> Self {
        let script = format!("{}/agents/{script}", env!("CARGO_MANIFEST_DIR"));
        let server = python().arg(script).args(args).env("HOME", dir.root());
        let server = server.env("MODEL_API_RECORD", dir.path("requests"));
        let (mut process, stdout) = server.deadline(Duration::from_secs(600)).spawn_unread();
        let mut line = String::new();
        BufReader::new(stdout).read_line(&mut line).unwrap();
        let Some(port) = line.trim().strip_prefix("listening on ") else {
            panic!("the mock did not start: {:?}", process.wait())
        };
        let port = port.parse().unwrap();
        Self {
            port,
            process,
            dir,
            _permit: permit,
        }
    }
}
