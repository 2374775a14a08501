//! Terminal output, kept as asciicast v2.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::sync::LazyLock;

use arq_tests::{
    Client, Container, Gateway, Scratch, Setup, Terminal, assert_holds, eventually, python,
};
use serde_json::Value;

use super::{detachable, files, id_of, parse, recorded, recordings, send, start, text, total_size};

/// Each test has a sandbox of its own here.
static SHARED: LazyLock<Gateway> = LazyLock::new(|| detachable().start());

struct Cast {
    text: String,
    header: Value,
    events: Vec<(f64, String, String)>,
}

impl Cast {
    /// Prints a recording (`SANDBOX [ID]`) and checks its form.
    #[track_caller]
    fn fetch(ssh: &Client, which: &str) -> Self {
        let text = ssh.control(&format!("recording {which}")).ok() + "\n";
        let mut lines = parse(&text).into_iter();
        let header = lines.next().unwrap();
        assert!(
            header["version"] == 2 && header["timestamp"].is_u64(),
            "{header}"
        );
        let events = lines
            .map(|line| serde_json::from_value(line).unwrap())
            .collect();
        let cast = Self {
            text,
            header,
            events,
        };
        assert!(
            cast.events.is_sorted_by_key(|event| event.0),
            "{}",
            cast.text
        );
        let known = |code: &str| ["o", "r", "m"].contains(&code);
        assert!(
            cast.events.iter().all(|event| known(&event.1)),
            "{}",
            cast.text
        );
        cast
    }

    /// Fetches it once its output holds `part`.
    #[track_caller]
    fn showing(ssh: &Client, which: &str, part: &str) -> Self {
        let mut cast = None;
        eventually(&format!("the recording shows {part:?}"), || {
            cast.insert(Self::fetch(ssh, which)).output().contains(part)
        });
        cast.unwrap()
    }

    fn all(&self, code: &str) -> Vec<&str> {
        let events = self.events.iter().filter(|event| event.1 == code);
        events.map(|event| event.2.as_str()).collect()
    }

    fn output(&self) -> String {
        self.all("o").concat()
    }

    /// Asserts that the real player prints exactly the output.
    #[track_caller]
    fn assert_plays(&self) {
        // In a session of its own, so that it leaves alone the terminal of whoever runs the tests.
        let detached = "import subprocess, sys; \
                        sys.exit(subprocess.call([sys.executable, *sys.argv[1:]], start_new_session=True, timeout=60))";
        let dir = Scratch::default();
        let played = python()
            .args(["-c", detached, "-m", "asciinema", "play", "--speed=1000"])
            .arg(dir.write("played.cast", &self.text))
            .env("LC_ALL", "C.UTF-8")
            .env("ASCIINEMA_CONFIG_HOME", dir.root());
        assert_eq!(
            String::from_utf8_lossy(&played.run().exits(0).stdout),
            self.output()
        );
    }
}

#[test(docker)]
fn output_and_resizes_are_recorded_on_every_transport_and_input_never() {
    let record = |setup: Setup| setup.set("profiles.dev", "record = true").start();
    let direct = record(Setup::on(Container::shared()));
    let guest = record(Setup::guest_in(Container::shared()));
    for (gateway, name) in [(&direct, "dev"), (&guest, "dev"), (&*SHARED, "dev.output")] {
        let ssh = gateway.client.login(name);
        let script = r#"echo small; until [ "$(stty size)" = '40 120' ]; do sleep 0.05; done; printf '\033[1m"large"\n'"#;
        let mut terminal = Terminal::run(ssh.tty().exec(script), 30, 100);
        terminal.process.expect("small");
        terminal.resize(40, 120);
        let seen = terminal.process.wait().exits(0).stdout;
        let cast = Cast::showing(&ssh, name, "large\"\r\n");
        assert!(
            cast.header["width"] == 100 && cast.header["height"] == 30,
            "{}",
            cast.header
        );
        assert_eq!(cast.all("r"), ["120x40"]);
        assert_eq!(cast.output(), String::from_utf8_lossy(&seen));
        cast.assert_plays();

        let mut prompt = ssh
            .tty()
            .exec("stty -echo; echo Password:; read -r p; echo got ${#p}")
            .spawn();
        prompt.expect("Password:");
        prompt.send("hush\n");
        prompt.wait().ok();
        assert!(!Cast::showing(&ssh, name, "got 4").text.contains("hush"));
    }
}

#[test(docker)]
fn characters_split_across_reads_stay_whole_and_bad_bytes_are_replaced() {
    let ssh = SHARED.client.login("dev.split");
    let script = r"stty -echo; printf 'one\360\237'; read -r _; printf '\246\200two\342'; read -r _; printf '\202\254\377end'";
    let mut session = ssh.tty().exec(script).spawn();
    for part in ["one", "two"] {
        session.expect(part);
        session.send("\n");
    }
    session.wait().exits(0);
    let cast = Cast::showing(&ssh, "dev.split", "end");
    assert_eq!(cast.output(), "one🦀two€\u{fffd}end");
    cast.assert_plays();
}

#[test(docker)]
fn each_session_with_a_terminal_is_listed_oldest_first_and_the_newest_is_the_default() {
    let (gateway, name) = (&*SHARED, "dev.list");
    let ssh = gateway.client.login(name);
    ssh.run("echo no terminal").ok();
    assert!(recordings(&ssh, name).is_empty());
    ssh.control("recording dev.list").arq_failure();
    ssh.tty().run("printf first").ok();
    ssh.tty().run("printf second").ok();
    Cast::showing(&ssh, name, "second");

    let (list, table) = (
        recordings(&ssh, name),
        ssh.control("recordings dev.list").ok(),
    );
    let folder = format!("state/recordings/alice/{name}@{}", id_of(&ssh, name));
    let paths = files(&gateway.setup.dir.path(&folder));
    assert_eq!((list.len(), paths.len()), (2, 2));
    for ((row, path), output) in list.iter().zip(paths).zip(["first", "second"]) {
        let cast = Cast::fetch(&ssh, &format!("{name} {}", text(&row["id"])));
        assert_eq!(cast.output(), output);
        assert!(
            row["size"] == cast.text.len() && row["time"].is_string(),
            "{row}"
        );
        assert_holds(&table, text(&row["id"]));
        assert_eq!(fs::read_to_string(&path).unwrap(), cast.text);
        assert_eq!(fs::metadata(path).unwrap().mode() & 0o777, 0o600);
    }
    ssh.control("recording dev.list 1").arq_failure();
}

#[test(docker)]
fn nothing_is_recorded_unless_the_profile_says_so() {
    let gateway = super::super::setup().start();
    gateway.client.tty().run("echo unrecorded").ok();
    assert!(recordings(&gateway.client, "dev").is_empty());
}

#[test(docker)]
fn main_terminal_is_recorded_once_attached_or_not_and_a_gap_is_marked() {
    let gateway = detachable().start();
    start(&gateway.client, "dev");
    send(&gateway.client, "dev", "echo detached # hush");
    Cast::showing(&gateway.client, "dev", "detached");
    let mut attached = Terminal::run(gateway.client.tty().shell(), 33, 111);
    attached.process.expect("detached");
    send(&gateway.client, "dev", "echo watched");
    attached.process.expect("watched");
    let before = Cast::showing(&gateway.client, "dev", "watched\r\n");
    assert_eq!(before.output(), "ready\r\ndetached\r\nwatched\r\n");
    assert_eq!(before.all("r").last(), Some(&"111x33"));
    assert!(before.all("m").is_empty());

    let gateway = gateway.restart();
    attached.process.wait();
    let ssh = &gateway.client;
    // No client has come back yet: the gateway resumes by itself.
    let folder = &files(&gateway.setup.dir.path("state/recordings/alice"))[0];
    let file = &files(folder)[0];
    assert!(file.ends_with("-main.cast"), "{file}");
    eventually("the gap is marked", || {
        fs::read_to_string(file).unwrap().contains("\"gap")
    });
    send(ssh, "dev", "echo resumed");
    let after = Cast::showing(ssh, "dev", "resumed");
    assert_eq!(recordings(ssh, "dev").len(), 1);
    assert!(after.text.starts_with(&before.text) && !after.text.contains("hush"));
    assert!(
        matches!(after.all("m")[..], [marker] if marker.starts_with("gap")),
        "{}",
        after.text
    );
    after.assert_plays();
}

#[test(docker)]
fn one_recording_and_all_of_them_are_capped_while_sessions_go_on() {
    let gateway = recorded()
        .set("audit", "recording_size = '16KiB'")
        .set("audit", "recordings_size = '40KiB'")
        .start();
    for n in 0..4 {
        let output = gateway
            .client
            .tty()
            .run(&format!("seq 50000; echo end {n}"))
            .ok();
        assert!(output.ends_with(&format!("50000\nend {n}")));
    }
    eventually("the cut is marked", || {
        Cast::fetch(&gateway.client, "dev").all("m").len() == 1
    });
    let cast = Cast::fetch(&gateway.client, "dev");
    assert_eq!(cast.events.last().unwrap().1, "m");
    // The marker may lie past the limit.
    assert!(cast.text.len() <= (16 << 10) + 256, "{}", cast.text.len());
    cast.assert_plays();

    // Four recordings of a known size, whatever the size of the reads.
    for n in 0..4 {
        gateway
            .client
            .tty()
            .run(&format!("printf '%12000s' filler-{n}"))
            .ok();
    }
    Cast::showing(&gateway.client, "dev", "filler-3");
    let gateway = gateway.restart();
    let folder = &files(&gateway.setup.dir.path("state/recordings/alice"))[0];
    eventually("the oldest are deleted", || total_size(folder) <= 40 << 10);
    assert_eq!(recordings(&gateway.client, "dev").len(), 3);
    assert_holds(&Cast::fetch(&gateway.client, "dev").output(), "filler-3");
}
