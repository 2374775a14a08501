//! Checkpoints and rewinds, beside restic on the same volume.

use std::fs;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread::{scope, sleep};
use std::time::Duration;

use arq_tests::{Client, Cmd, Container, Key, Setup, docker, test_image};

use crate::field::{Field, tuned};
use crate::report::{Goal, figure, guest_row, in_turn, quantile, time, verdict};
use crate::sessions::keystrokes;

const FILES: usize = 100_000;
const ROUNDS: usize = 5;
const DEADLINE: Duration = Duration::from_secs(900);

/// Files of 20 kB on average, twenty to a folder. Half of each compresses.
const GROW: &str = "
import os, random, sys
for n in range(int(sys.argv[1])):
    folder = f'{n // 2000}/{n // 20}'
    os.makedirs(folder, exist_ok=True)
    half = 2_500_000 if n % 500 == 0 else random.randrange(10_000)
    open(f'{folder}/{n}', 'wb').write(os.urandom(half) + os.urandom(half // 8).hex().encode() * 4)
os.sync()";
const CHANGE_TEN: &str =
    "for n in $(seq 1 999 9000); do date +%N >>$((n / 2000))/$((n / 20))/$n; done; sync";
/// Runs its arguments, and prints their seconds and their peak memory in MiB.
const MEASURE: &str = "
import resource, subprocess, sys, time
began = time.monotonic()
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(time.monotonic() - began, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024)";

struct Restic(Container);

impl Restic {
    fn on(workspace: &str) -> Self {
        let program = Cmd::new("sh").args(["-c", "command -v restic"]).run().ok();
        let restic = Self(Container::start_with(&[
            &format!("--volume={workspace}:/workspace"),
            &format!("--volume={program}:/usr/bin/restic:ro"),
            "--volume=/store",
            "--env=RESTIC_REPOSITORY=/store/repo",
            "--env=RESTIC_CACHE_DIR=/store/cache",
            "--env=RESTIC_PASSWORD=bench",
        ]));
        restic.run(&["init"]);
        restic
    }

    /// Its seconds and its MiB.
    fn run(&self, words: &[&str]) -> (f64, f64) {
        let measure = docker([
            "exec",
            "--user=0",
            &self.0.name,
            "python3",
            "-c",
            MEASURE,
            "restic",
        ]);
        let printed = measure.args(words).deadline(DEADLINE).run().ok();
        let (seconds, memory) = printed.split_once(' ').unwrap();
        (seconds.parse().unwrap(), memory.parse().unwrap())
    }
}

/// The peak memory of the guests' file servers on this machine, in MiB.
fn file_servers_memory() -> f64 {
    let peak = |process: fs::DirEntry| {
        let is_server = fs::read(process.path().join("cmdline")).ok()? == b"arq-guest\0files\0";
        let status = is_server
            .then(|| fs::read_to_string(process.path().join("status")))?
            .ok()?;
        status
            .split_once("VmHWM:")?
            .1
            .split_whitespace()
            .next()?
            .parse::<f64>()
            .ok()
    };
    fs::read_dir("/proc")
        .unwrap()
        .flatten()
        .filter_map(peak)
        .sum::<f64>()
        / 1024.0
}

/// Runs `work` while another user types. Also returns their echo's p99, and the guest's peak memory.
fn beside_typing<T>(other: &Client, work: impl FnOnce() -> T) -> (T, f64, f64) {
    let is_done = AtomicBool::new(false);
    scope(|scope| {
        let typing = scope.spawn(|| {
            let (mut delays, mut memory) = (Vec::new(), 0f64);
            while !is_done.load(SeqCst) {
                sleep(Duration::from_millis(100));
                memory = memory.max(file_servers_memory());
                delays.extend(keystrokes(other));
            }
            (quantile(&delays, 0.99), memory)
        });
        let done = work();
        is_done.store(true, SeqCst);
        let (echo, memory) = typing.join().unwrap();
        (done, echo, memory)
    })
}

/// Returns the first checkpoint's seconds, and the MiB that it took. Only the whole tree gets rows.
fn measure(files: usize) -> [f64; 2] {
    let bob = Key::ed25519();
    let gateway = Setup::sandboxed(test_image())
        .user("bob", &bob.public())
        .start();
    let (ssh, other) = (&tuned(&gateway.client), &tuned(&gateway.client.key(&bob)));
    other.run("true").ok();
    ssh.exec(&format!("python3 - {files}"))
        .deadline(DEADLINE)
        .feed(GROW)
        .ok();
    let mut added = 0.0;
    let mut control = |command: &str| {
        let command = ssh
            .login("arq")
            .exec(&format!("{command} --json"))
            .deadline(DEADLINE);
        time(|| {
            added = command.run().json()["bytes_added"]
                .as_f64()
                .unwrap_or(added)
        }) / 1000.0
    };
    let idle = gateway.peak_memory_mib() as f64;
    let (first, echo, guest) = beside_typing(other, || control("checkpoint dev"));
    let taken = gateway.peak_memory_mib() as f64 + guest - idle;
    if files < FILES {
        return [first, taken];
    }
    let row = |what: &str, most: f64, ours: f64, theirs: f64| {
        let rival = format!("restic ({})", figure(theirs));
        guest_row(what, ours, &Goal::AtMost(most).judge(ours, theirs, &rival));
    };
    let labels = ["arq.role=workspace", "arq.owner=alice"];
    let restic = Restic::on(&gateway.instance().volumes(&labels)[0]);
    let backup = || restic.run(&["backup", "/workspace"]);
    let ((their_first, their_memory), their_echo, _) = beside_typing(other, backup);
    row("First checkpoint (s)", 1.0, first, their_first);
    row(
        "Another user's echo meanwhile, p99 (ms)",
        1.0,
        echo,
        their_echo,
    );

    let [ours, theirs] = in_turn(ROUNDS, |side| {
        ssh.run(CHANGE_TEN).ok();
        if side == 0 {
            control("checkpoint dev")
        } else {
            backup().0
        }
    });
    row("Checkpoint after ten changed files (s)", 0.3, ours, theirs);
    let [rewind] = in_turn(ROUNDS, |_| {
        ssh.run(CHANGE_TEN).ok();
        control(&format!("rewind dev {}", ROUNDS + 1))
    });
    let judgement = format!("– | under 1000{}", verdict(added < 1e6));
    guest_row(
        "What that checkpoint stores (kB)",
        added / 1000.0,
        &judgement,
    );
    let restore = restic.run(&["restore", "latest", "--target", "/store/restored"]);
    row("Rewinding those ten (s)", 0.1, rewind, restore.0);
    let memory = gateway.peak_memory_mib() as f64 + guest;
    row(
        "Peak memory, gateway and guest (MiB)",
        1.0,
        memory,
        their_memory,
    );
    [first, taken]
}

pub fn run(_: &Field) {
    let [tenth, whole] = [FILES / 10, FILES].map(measure);
    for (index, what) in ["First checkpoint of a tenth (s)", "Its memory (MiB)"]
        .into_iter()
        .enumerate()
    {
        let ratio = whole[index] / tenth[index];
        let judgement = format!(
            "the whole takes {ratio:.1} times that | at most 10{}",
            verdict(ratio <= 10.0)
        );
        guest_row(what, tenth[index], &judgement);
    }
}
