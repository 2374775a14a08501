//! What the gateway adds to a large clone and push.

use std::time::Duration;

use arq_tests::{Container, Forge, Setup, docker, test_image};

use crate::field::{Field, tuned};
use crate::report::{Goal, figure, guest_row, in_turn, time};

const ROUNDS: usize = 5;
const FILES: &str = "head -c 500MB /dev/urandom | split -b 1MB";

/// The rival is the same git in a container on the host's network, which has the token itself. Its
/// home is a volume, as a sandbox's is.
pub fn run(_: &Field) {
    let forge = Forge::start("git");
    let gateway = forge.add_to(Setup::sandboxed(test_image())).start();
    let ssh = tuned(&gateway.client);
    Forge::give_token(&ssh);
    ssh.control(&format!("new dev --repo {}", forge.url("team/app")))
        .ok();
    forge.commit("team/app", "large", FILES);

    let rival = Container::start_with(&["--network=host", "--volume=/home/dev"]);
    let ca = format!("{}:/tmp/ca.pem", rival.name);
    docker(["cp", &forge.dir.path("ca.pem"), &ca]).run().ok();
    let direct = format!(
        "https://git:{}@127.0.0.1:{}/team/app.git",
        Forge::TOKEN,
        forge.port
    );
    let urls = ["http://git.example.com/team/app.git", &direct];
    let run = |side: usize, command: &str| {
        let trust = "--env=GIT_SSL_CAINFO=/tmp/ca.pem";
        let command = match side {
            0 => ssh.exec(command),
            _ => docker(["exec", trust, &rival.name, "sh", "-c", command]),
        };
        time(|| command.deadline(Duration::from_secs(600)).run().ok()) / 1000.0
    };

    let before = gateway.peak_memory_mib();
    let clones = in_turn(ROUNDS, |side| {
        run(side, "rm -rf ~/copy; sync");
        run(
            side,
            &format!("git clone -q -b large {} ~/copy", urls[side]),
        )
    });
    let pushes = in_turn(ROUNDS, |side| {
        std::fs::remove_dir_all(forge.dir.path("team/app.git")).unwrap();
        forge.git("team/other", "init -q --bare ../app.git");
        run(side, "sync");
        run(
            side,
            "git -C ~/copy push -q origin HEAD:refs/heads/arq/alice/dev",
        )
    });
    for (what, [ours, theirs]) in [("Clone", clones), ("Push", pushes)] {
        let judgement =
            Goal::AtMost(1.2).judge(ours, theirs, &format!("no gateway ({})", figure(theirs)));
        guest_row(&format!("{what} of 500 MB (s)"), ours, &judgement);
    }
    let after = gateway.peak_memory_mib() as f64;
    guest_row(
        "The gateway's peak memory after those (MiB)",
        after,
        &format!("{before} before them | constant"),
    );
}
