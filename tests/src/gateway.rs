//! A running `arq-gateway serve`, seen from outside: its port, its log and what it uses.

use std::io::{self, Write};
use std::net::{SocketAddr, TcpStream};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fs, thread};

use rustix::process::{Pid, Resource, Rlimit, getgid, getuid, prlimit};
use serde_json::Value;

use crate::container::engine_host;
use crate::run::{RUN, built};
use crate::{
    Client, Cmd, Container, Instance, Output, PATIENCE, Process, Setup, Signal, docker, eventually,
};

fn binary() -> PathBuf {
    env::var_os("ARQ_GATEWAY").map_or_else(|| built("debug/arq-gateway"), PathBuf::from)
}

/// The binary under test, with a home that is not the user's.
pub fn arq_gateway<'a>(args: impl IntoIterator<Item = &'a str>) -> Cmd {
    gateway_command(&binary()).args(args)
}

fn gateway_command(binary: &Path) -> Cmd {
    Cmd::new(binary)
        .env("HOME", &RUN.dir)
        .env("ARQ_LOG", "info")
}

/// A running gateway, killed when it is dropped. A test that fails shows the end of its log.
pub struct Gateway {
    server: Server,
    pub setup: Setup,
    pub address: SocketAddr,
    /// Logs in as `dev` with the setup's key.
    pub client: Client,
}

struct Server(Process);

impl Gateway {
    /// Serves the `gateway.toml` that is in the setup's folder, whoever wrote it.
    #[track_caller]
    pub fn serve(setup: Setup) -> Self {
        Self::serve_by(arq_gateway([]), setup)
    }

    /// As [`Self::serve`], with another build than the one under test.
    #[track_caller]
    pub fn serve_binary(binary: impl AsRef<Path>, setup: Setup) -> Self {
        Self::serve_by(gateway_command(binary.as_ref()), setup)
    }

    /// As [`Self::serve`], with more variables in its environment.
    #[track_caller]
    pub fn serve_with_variables(setup: Setup, variables: &[(&str, &str)]) -> Self {
        setup.save();
        let add = |command: Cmd, (name, value): &(&str, &str)| command.env(name, value);
        Self::serve_by(variables.iter().fold(arq_gateway([]), add), setup)
    }

    /// Serves from a container that, like the compose stack's, has the engine's socket and the
    /// gateway's folder but no other path of the host. The gateway ends with that container.
    #[track_caller]
    pub fn serve_in_container(setup: Setup) -> (Self, Container) {
        Self::serve_in_container_with(setup, &[])
    }

    /// As [`Self::serve_in_container`], with further options of `docker run`.
    #[track_caller]
    pub fn serve_in_container_with(setup: Setup, options: &[&str]) -> (Self, Container) {
        setup.save();
        let socket = engine_host()
            .strip_prefix("unix://")
            .expect("the engine must be local");
        let dir = setup.dir.root().display();
        let binary = binary().canonicalize().unwrap();
        let fixed = [
            "--network=host",
            "--read-only",
            "--tmpfs=/tmp",
            "--cap-drop=ALL",
            &format!("--user={}:{}", getuid().as_raw(), getgid().as_raw()),
            &format!("--group-add={}", fs::metadata(socket).unwrap().gid()),
            &format!("--volume={socket}:{socket}"),
            &format!("--volume={dir}:{dir}"),
            &format!("--volume={}:/arq-gateway:ro", binary.display()),
        ];
        let container = Container::start_with(&[&fixed, options].concat());
        let program = docker(["exec", "--env=ARQ_LOG", &container.name, "/arq-gateway"]);
        (Self::serve_by(program, setup), container)
    }

    #[track_caller]
    fn serve_by(program: Cmd, setup: Setup) -> Self {
        let config = setup.dir.path("gateway.toml");
        let process = program
            .args(["serve", "--config", &config, "--log-format", "json"])
            .env("ARQ_LOG", setup.log_level)
            .deadline(Duration::from_secs(3600))
            .spawn();
        let Some(address) = logged_address(&process, "listening") else {
            panic!("the gateway did not start:\n{}", process.stderr.text())
        };
        let host_key = setup.dir.path("state/host_key");
        let host_key = Cmd::new("ssh-keygen")
            .args(["-y", "-f", &host_key])
            .run()
            .ok();
        let client = Client::new(address.port(), &host_key, &setup.key);
        Self {
            server: Server(process),
            setup,
            address,
            client,
        }
    }

    /// What it has made on the engine.
    #[track_caller]
    pub fn instance(&self) -> &Instance {
        self.setup.instance()
    }

    /// Replaces `keys/USER`.
    pub fn authorize(&self, user: &str, keys: impl AsRef<[u8]>) {
        self.setup.dir.write(&format!("keys/{user}"), keys);
    }

    pub fn pid(&self) -> u32 {
        self.server.0.id()
    }

    pub fn log(&self) -> String {
        self.server.0.stderr.text()
    }

    /// The log's lines, parsed.
    pub fn events(&self) -> Vec<Value> {
        events(&self.log()).collect()
    }

    /// The address that it logs with this message, such as "serving previews".
    #[track_caller]
    pub fn address_for(&self, message: &str) -> SocketAddr {
        logged_address(&self.server.0, message)
            .unwrap_or_else(|| panic!("the gateway never logged {message:?}"))
    }

    /// Waits for a warning that holds `text`.
    #[track_caller]
    pub fn expect_warning(&self, text: &str) {
        let warned = |log: &str| {
            events(log).any(|event| event["level"] == "WARN" && event.to_string().contains(text))
        };
        assert!(
            self.server.0.stderr.wait_until(warned),
            "no warning holds {text:?}"
        );
    }

    /// Sends SIGHUP, and returns whether the gateway took the config that is on disk.
    #[track_caller]
    pub fn hang_up(&self) -> bool {
        let count = |log: &str| {
            (
                log.matches("config reloaded").count(),
                log.matches("config not reloaded").count(),
            )
        };
        let before = count(&self.log());
        self.server.0.signal(Signal::HUP);
        assert!(
            self.server.0.stderr.wait_until(|log| count(log) != before),
            "SIGHUP was ignored"
        );
        count(&self.log()).0 > before.0
    }

    /// Changes the config and has the gateway reload it.
    #[track_caller]
    pub fn reconfigure(mut self, change: impl FnOnce(Setup) -> Setup) -> Self {
        self.setup = change(self.setup);
        self.setup.save();
        assert!(self.hang_up(), "the new config was refused");
        self
    }

    /// Sends SIGTERM and waits for the end.
    #[track_caller]
    pub fn terminate(&mut self) -> Output {
        self.server.0.signal(Signal::TERM);
        self.server.0.wait()
    }

    /// Kills the gateway and starts another in the same folder, on a new port.
    #[track_caller]
    pub fn restart(self) -> Self {
        Self::serve(self.kill())
    }

    /// Ends it with SIGKILL, and keeps its folder.
    pub fn kill(self) -> Setup {
        drop(self.server);
        self.setup
    }

    /// The most memory that it has ever held, in MiB.
    pub fn peak_memory_mib(&self) -> u64 {
        self.status_kib("VmHWM:").div_ceil(1024)
    }

    /// The same, less the pages of its program, which in a debug build are most of it.
    pub fn peak_data_mib(&self) -> u64 {
        let peak = self.status_kib("VmHWM:");
        (peak.saturating_sub(self.status_kib("RssFile:"))).div_ceil(1024)
    }

    /// The memory that it holds now, less the pages of its program, in KiB.
    pub fn memory_kib(&self) -> u64 {
        self.status_kib("RssAnon:")
    }

    /// Counts its open descriptors, once none of its threads waits for a core: on a busy machine, an
    /// answer arrives well before the gateway has closed the sockets that it took.
    #[track_caller]
    pub fn descriptors(&self) -> u64 {
        let can_run = |thread: io::Result<fs::DirEntry>| {
            let status = fs::read_to_string(thread.unwrap().path().join("status"));
            status.is_ok_and(|status| status.contains("State:\tR"))
        };
        eventually("the gateway is at rest", || {
            !fs::read_dir(self.proc("task")).unwrap().any(can_run)
        });
        fs::read_dir(self.proc("fd")).unwrap().count() as u64
    }

    /// From now on it can open no descriptor whose number is `limit` or more.
    pub fn limit_descriptors(&self, limit: u64) {
        let pid = Pid::from_raw(self.pid().try_into().unwrap()).unwrap();
        let current = Some(limit);
        let maximum = Some(limit);
        prlimit(Some(pid), Resource::Nofile, Rlimit { current, maximum }).unwrap();
    }

    /// The user and system time that it has used so far, in steps of 10 ms.
    pub fn processor_time(&self) -> Duration {
        let stat = fs::read_to_string(self.proc("stat")).unwrap();
        let after_name = stat.rsplit_once(") ").unwrap().1.split(' ');
        let ticks = after_name.skip(11).take(2);
        Duration::from_millis(ticks.map(|n| 10 * n.parse::<u64>().unwrap()).sum())
    }

    /// A figure of `/metrics`, by its whole name. The config must set `metrics_listen`.
    #[track_caller]
    pub fn metric(&self, name: &str) -> u64 {
        let mut stream = TcpStream::connect(self.address_for("serving metrics")).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").unwrap();
        let report = io::read_to_string(stream).unwrap();
        let figure = report
            .lines()
            .find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')?.parse().ok());
        figure.unwrap_or_else(|| panic!("no {name} in:\n{report}"))
    }

    fn proc(&self, file: &str) -> String {
        format!("/proc/{}/{file}", self.pid())
    }

    fn status_kib(&self, field: &str) -> u64 {
        let status = fs::read_to_string(self.proc("status")).unwrap();
        let line = status.lines().find_map(|line| line.strip_prefix(field));
        line.unwrap().trim_end_matches("kB").trim().parse().unwrap()
    }

    pub(crate) fn show_log(&self) {
        self.server.show_log();
    }
}

fn events(log: &str) -> impl Iterator<Item = Value> {
    log.lines()
        .filter_map(|line| serde_json::from_str(line).ok())
}

/// Waits for the event with this message, and returns its address.
fn logged_address(gateway: &Process, message: &str) -> Option<SocketAddr> {
    let find = |log: &str| {
        let event = events(log).find(|event| event["message"] == message)?;
        event["address"].as_str()?.parse().ok()
    };
    gateway.stderr.wait_until(|log| find(log).is_some());
    find(&gateway.stderr.text())
}

impl Server {
    fn show_log(&self) {
        let log = self.0.stderr.text();
        let lines: Vec<_> = log.lines().collect();
        println!(
            "the gateway's log ends:\n{}",
            lines[lines.len().saturating_sub(20)..].join("\n")
        );
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if thread::panicking() {
            self.show_log();
        }
    }
}
