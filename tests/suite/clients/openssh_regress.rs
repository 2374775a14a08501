//! OpenSSH's own regression tests, unchanged, with an adapter to the gateway in sshd's place.

use std::net::TcpListener;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::PathBuf;
use std::sync::LazyLock;
use std::{env, fs};

use arq_tests::{Cmd, Container, Scratch, assert_holds, docker, remote_port};

use super::{source, start_container};

macro_rules! regress {
    ($($claim:ident: $script:literal),+ $(,)?) => {$(
        #[test(docker)]
        fn $claim() {
            run($script);
        }
    )+};
}

regress!(
    connect_passes: "connect",
    exit_status_passes: "exit-status",
    transfer_passes: "transfer",
    stderr_data_passes: "stderr-data",
    stderr_after_eof_passes: "stderr-after-eof",
    yes_head_passes: "yes-head",
    brokenkeys_passes: "brokenkeys",
    proto_version_passes: "proto-version",
);

/// The tests expect client and server to see the same files, so `dir` is mounted at its own path.
struct Bench {
    dir: Scratch,
    /// The engine and the profile, for the adapter's configs.
    tables: String,
    _container: Container,
}

static BENCH: LazyLock<Bench> = LazyLock::new(|| {
    let dir = Scratch::default();
    let root = dir.root().display();
    let container = start_container(&["--volume", &format!("{root}:{root}")]);
    let scripts = format!("{}:/opt/regress", container.name);
    docker(["cp", &scripts, &dir.path("regress")]).run().ok();

    let host = "{{.Endpoints.docker.Host}}";
    let host = docker(["context", "inspect", "--format", host]).run().ok();
    let owner = dir.root().metadata().unwrap();
    let tables = format!(
        "[engine]\nhost = '{host}'\n\
         [profiles.dev]\ncontainer = '{}'\ntransport = 'guest'\nrun_as = '{}:{}'\n",
        container.name,
        owner.uid(),
        owner.gid()
    );
    Bench {
        dir,
        tables,
        _container: container,
    }
});

fn gateway_binary() -> PathBuf {
    // This binary is `PROFILE/deps/NAME` in Cargo's target folder.
    let suite = env::current_exe().unwrap();
    let built = suite.ancestors().nth(3).unwrap().join("debug/arq-gateway");
    env::var_os("ARQ_GATEWAY").map_or(built, PathBuf::from)
}

fn run(script: &str) {
    let Bench { dir, tables, .. } = &*BENCH;
    let (scripts, work) = (dir.path("regress"), dir.path(script));
    fs::create_dir(&work).unwrap();
    symlink(format!("{scripts}/netcat"), format!("{work}/netcat")).unwrap();
    // It is bound only later, so it must not be one that the kernel could give to another test.
    let mut ports = (0..100).map(|_| remote_port());
    let free = ports.find(|&port| TcpListener::bind(("127.0.0.1", port)).is_ok());

    let output = Cmd::new("sh")
        .arg(format!("{scripts}/test-exec.sh"))
        .args([&work, &format!("{scripts}/{script}.sh")])
        .env("HOME", &work)
        .env("TEST_SHELL", "sh")
        .env("TEST_SSH_SSH", "ssh -l dev")
        .env("TEST_SSH_SSHD", source("sshd_adapter.py"))
        .env("TEST_SSH_PORT", free.unwrap().to_string())
        .env("TEST_SSH_UNSAFE_PERMISSIONS", "1")
        // The default key exchange costs the client a tenth of a second on each connection.
        .env("TEST_SSH_SSH_CONFOPTS", "KexAlgorithms curve25519-sha256")
        .env("ARQ_ADAPTER_GATEWAY", gateway_binary())
        .env("ARQ_ADAPTER_TABLES", tables)
        .env("ARQ_LOG", "info")
        .run();
    let log = fs::read_to_string(format!("{work}/failed-sshd.log"));
    println!("{}", log.unwrap_or_default());
    // A test that skips itself exits with 0 too, but does not say this.
    assert_holds(&format!("\n{}", output.ok()), "\nok ");
}
