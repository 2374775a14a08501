//! One user who asks for too much of everything at once does not slow another's login.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::time::{Duration, SystemTime, UNIX_EPOCH};
use std::{fmt, thread};

use arq_tests::{Client, Cmd, Gateway, Key, Process, Setup, Web, peer};
use serde_json::{Value, json};

use super::{is_full, report, setup, size, timed};

/// The stages of `peers/greedy.py`, in its order.
const STAGES: [&str; 8] = [
    "terminals",
    "ptys",
    "stalled inputs",
    "connections",
    "unlisted keys",
    "egress",
    "inspects",
    "log scans",
];

/// The most busy threads for each core that count as processor load. More would be work that the
/// gateway has failed to bound, and must not excuse a slow login.
const MAX_LOAD_PER_CORE: usize = 3;
const BETWEEN_LOGINS: Duration = Duration::from_millis(100);

#[test(docker)]
fn greedy_user_does_not_slow_anothers_login() {
    let outside = Web::start();
    let bobs_key = Key::ed25519();
    let gateway = start_gateway(&outside, &bobs_key);
    let bob = gateway.client.key(&bobs_key).with(&["-b", "127.0.0.2"]);
    bob.run("true").ok();
    gateway.client.run("true").ok();
    make_big_workspace(&gateway.client);
    let quiet = Logins::measure(&bob, || true);

    let mut greedy = start_greedy(&gateway);
    greedy.send("remove\n");
    let beside = Logins::measure(&bob, || greedy.printed().contains("<removed>"));
    let memory = gateway.peak_memory_mib();
    drop(greedy.take_stdin());
    let printed = greedy.wait().ok();
    let tally: Value = serde_json::from_str(printed.lines().last().unwrap()).unwrap();
    for kind in STAGES.into_iter().chain(["removal"]) {
        assert!(tally[kind]["served"].is_u64(), "no {kind}: {tally}");
    }
    if !is_full() {
        return;
    }

    // Her programs would otherwise go on through the last measurement.
    let gateway = gateway.restart();
    gateway.client.control("rm --force dev").ok();
    let bob = gateway.client.key(&bobs_key).with(&["-b", "127.0.0.2"]);
    bob.run("true").ok();
    let most = MAX_LOAD_PER_CORE * thread::available_parallelism().unwrap().get();
    let load = beside.busy_threads.saturating_sub(quiet.busy_threads);
    let loops: Vec<_> = (0..load.min(most)).map(|_| busy_loop()).collect();
    let loaded = Logins::measure(&bob, || true);

    report(format!(
        "another user's `ssh host true`\n  quiet: {quiet}\n  beside a greedy user: {beside}\n  \
         beside {} busy loops: {loaded}\n  the gateway's peak is {memory} MiB; her requests: {tally}",
        loops.len()
    ));
    for percent in [50, 90] {
        let limit = 2 * quiet.percentile(percent).max(loaded.percentile(percent));
        let took = beside.percentile(percent);
        assert!(took <= limit, "p{percent} is {took:?}, over {limit:?}");
    }
}

/// With the default limits, a credential, a host that is not allowed, and a big audit log.
fn start_gateway(outside: &Web, bobs_key: &Key) -> Gateway {
    let credential = "profiles.dev.credentials.api";
    let upstream = format!("upstream = 'http://{}'", outside.address);
    let setup = setup()
        .user("bob", &bobs_key.public())
        .set(
            "profiles.dev.egress",
            "hosts = { 'denied.test' = '127.0.0.1' }",
        )
        .set(credential, &upstream)
        .set(credential, "header = 'x-token'")
        .set(credential, "paths = ['/v1']")
        .set(credential, "secret_file = 'secret'");
    setup.dir.write("secret", "made-up");
    write_old_audit_log(&setup);
    setup.start()
}

fn write_old_audit_log(setup: &Setup) {
    let file_size = size(100_000, 62_500_000);
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap();
    let time = Cmd::new("date").args(["-u", "+%FT%T.000Z"]).run().ok();
    for (age, owner) in (1..=8).zip(["alice", "carol"].into_iter().cycle()) {
        let event = json!({
            "format": 1, "time": time, "event": "egress", "allowed": true, "host": "example.com",
            "port": 443, "owner": owner, "sandbox": "dev.old", "sandbox_id": format!("{age:012}"),
        });
        let line = format!("{event}\n");
        let file = format!("state/audit/audit-{}.jsonl", now.as_millis() - age);
        setup.dir.write(&file, line.repeat(file_size / line.len()));
    }
    for dir in ["state", "state/audit"] {
        fs::set_permissions(setup.dir.path(dir), Permissions::from_mode(0o700)).unwrap();
    }
}

fn make_big_workspace(ssh: &Client) {
    let fill = format!(
        "for d in $(seq {}); do mkdir $d; for f in $(seq 200); do echo x >$d/$f; done; done; {}",
        size(2, 125),
        size("true", "sync -f .")
    );
    ssh.login("dev.big").run(&fill).ok();
    ssh.control("stop --force dev.big").ok();
}

/// Returns once every stage is under way.
fn start_greedy(gateway: &Gateway) -> Process {
    let requests = size(8, 400);
    let urls = ["denied.test", "127.0.0.1:3128/api/v1"]
        .map(|start| format!("'http://{start}/[1-{requests}]'"));
    let greedy = peer("greedy.py")
        .args([gateway.address.port().to_string(), gateway.setup.key.path()])
        .args([urls.join(" "), size(1, 100).to_string()])
        .deadline(Duration::from_secs(900))
        .spawn();
    for stage in STAGES {
        greedy.expect(&format!("<{stage}>"));
    }
    greedy
}

fn busy_loop() -> Process {
    let spin = Cmd::new("sh").args(["-c", "while :; do :; done"]);
    spin.deadline(Duration::from_secs(300)).spawn()
}

/// A series of logins with a command, each of which succeeded.
struct Logins {
    /// From the quickest to the slowest.
    times: Vec<Duration>,
    /// How many threads of the machine ran or waited for a core between them, on average.
    busy_threads: usize,
}

impl Logins {
    /// Makes the usual number, and then more until `is_enough`.
    fn measure(ssh: &Client, is_enough: impl Fn() -> bool) -> Self {
        let mut times = Vec::new();
        let mut busy_threads = 0;
        while times.len() < size(3, 100) || !is_enough() {
            assert!(times.len() < 1000, "the removal has not ended");
            thread::sleep(BETWEEN_LOGINS);
            busy_threads += other_busy_threads();
            times.push(timed(|| ssh.run("true").ok()).1);
        }
        times.sort();
        Self {
            busy_threads: (busy_threads + times.len() / 2) / times.len(),
            times,
        }
    }

    fn percentile(&self, percent: usize) -> Duration {
        self.times[(self.times.len() - 1) * percent / 100]
    }
}

impl fmt::Display for Logins {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [median, p90, slowest] = [50, 90, 100].map(|percent| self.percentile(percent));
        write!(
            f,
            "median {median:.0?}, p90 {p90:.0?}, slowest of {} {slowest:.0?}, with {} busy threads",
            self.times.len(),
            self.busy_threads
        )
    }
}

/// The threads that run or wait for a core now, less the caller's.
fn other_busy_threads() -> usize {
    let stat = fs::read_to_string("/proc/stat").unwrap();
    let mut lines = stat.lines();
    let count = lines.find_map(|line| line.strip_prefix("procs_running "));
    count.unwrap().parse::<usize>().unwrap().saturating_sub(1)
}
