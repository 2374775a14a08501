//! Other people's clients and programs, used as their users would.

use std::fs;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::path::{Path, PathBuf};

use arq_tests::{Client, Cmd, Container, Kind, Scratch, Target, clients_image};

/// Makes the tests `CLAIM::sshd` and `CLAIM::guest` from each `fn CLAIM(&Client)`.
macro_rules! on_sshd_and_guest {
    ($($claim:ident),+ $(,)?) => {$(
        mod $claim {
            #[test(docker)]
            fn sshd() {
                crate::clients::check(arq_tests::Kind::Sshd, super::$claim);
            }

            #[test(docker)]
            fn guest() {
                crate::clients::check(arq_tests::Kind::Guest, super::$claim);
            }
        }
    )+};
}

mod ansible;
mod dropbear;
mod editor;
mod full_screen;
mod libraries;
mod openssh_regress;
mod putty;

fn check(kind: Kind, claim: fn(&Client)) {
    let target = Target::of(kind);
    if let Err(failure) = catch_unwind(AssertUnwindSafe(|| claim(target))) {
        target.show_log();
        resume_unwind(failure);
    }
}

/// A file in `tests/clients`.
fn source(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("clients")
        .join(name)
}

/// What a client that cannot read OpenSSH's config needs to know, and a home for it.
struct Account {
    port: String,
    login: String,
    key: String,
    /// `TYPE BASE64`.
    host_key: String,
    home: Scratch,
}

impl Account {
    fn of(ssh: &Client) -> Self {
        let settings = ssh.with(&["-G"]).shell().run().ok();
        let setting = |name: &str| {
            let value = |line: &str| Some(line.strip_prefix(name)?.strip_prefix(' ')?.to_owned());
            settings.lines().find_map(value).expect(name)
        };
        let known = fs::read_to_string(setting("userknownhostsfile")).unwrap();
        let host_key: Vec<_> = known.split_whitespace().skip(1).take(2).collect();
        Self {
            port: setting("port"),
            login: setting("user"),
            key: setting("identityfile"),
            host_key: host_key.join(" "),
            home: Scratch::default(),
        }
    }

    /// A program that starts in this home, and keeps its settings there.
    fn program(&self, name: &str) -> Cmd {
        Cmd::new(name)
            .current_dir(self.home.root())
            .env("HOME", self.home.root())
            .env("PUTTYDIR", self.home.root())
    }

    fn destination(&self) -> String {
        format!("{}@127.0.0.1", self.login)
    }
}

/// Starts a container of the image in `tests/clients`, with these options of `docker run`.
fn start_container(options: &[&str]) -> Container {
    let options = [&["--network", "none"], options].concat();
    Container::running(clients_image(), &options, &[])
}

#[track_caller]
fn assert_file_holds(path: &str, content: &[u8]) {
    assert!(fs::read(path).expect(path) == content, "{path} differs");
}
