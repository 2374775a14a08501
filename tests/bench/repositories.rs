//! What the gateway adds to a large clone and push.

use std::time::Duration;

use arq_tests::{Client, Forge, Setup, docker, test_image};

use crate::field::{Field, INSIDE, tuned};
use crate::report::{Goal, figure, guest_row, in_turn, time};

const ROUNDS: usize = 3;
const FILES: &str = "head -c 500MB /dev/urandom | split -b 1MB";

fn run_long(ssh: &Client, command: &str) {
    ssh.exec(command)
        .deadline(Duration::from_secs(600))
        .run()
        .ok();
}

/// The rival is the same git in a container on the host's network, which has the token itself.
pub fn run(field: &Field) {
    let forge = Forge::start("git");
    forge.commit("team/app", "large", FILES);
    let gateway = forge.add_to(Setup::sandboxed(test_image())).start();
    Forge::give_token(&gateway.client);
    let large = forge.git("team/app", "rev-parse large");
    forge.git("team/app", "branch -D large");
    gateway
        .client
        .control(&format!("new dev --repo {}", forge.url("team/app")))
        .ok();
    forge.git("team/app", &format!("branch large {large}"));

    let ca = format!("{}:/tmp/ca.pem", field.container.name);
    docker(["cp", &forge.dir.path("ca.pem"), &ca]).run().ok();
    let direct = format!(
        "https://git:{}@127.0.0.1:{}/team/app.git",
        Forge::TOKEN,
        forge.port
    );
    let rivals = [
        (
            tuned(&gateway.client),
            "git",
            "http://git.example.com/team/app.git",
        ),
        (
            field.clients[INSIDE].clone(),
            "GIT_SSL_CAINFO=/tmp/ca.pem git",
            &direct,
        ),
    ];
    let before = gateway.peak_memory_mib();
    let clones = in_turn(ROUNDS, |rival| {
        let (ssh, git, url) = &rivals[rival];
        run_long(ssh, "rm -rf ~/copy; sync");
        time(|| run_long(ssh, &format!("{git} clone -q -b large {url} ~/copy")))
    });
    let pushes = in_turn(ROUNDS, |rival| {
        let (ssh, git, _) = &rivals[rival];
        std::fs::remove_dir_all(forge.dir.path("team/app.git")).unwrap();
        forge.git("team/other", "init -q --bare ../app.git");
        run_long(ssh, "sync");
        time(|| {
            run_long(
                ssh,
                &format!("{git} -C ~/copy push -q origin HEAD:refs/heads/arq/alice/dev"),
            )
        })
    });
    for (what, [ours, theirs]) in [("Clone", clones), ("Push", pushes)] {
        let rival = format!("no gateway ({})", figure(theirs / 1000.0));
        guest_row(
            &format!("{what} of 500 MB (s)"),
            ours / 1000.0,
            &Goal::AtMost(1.2).judge(ours, theirs, &rival),
        );
    }
    let growth = (gateway.peak_memory_mib() - before) as f64;
    guest_row(
        "The gateway's growth over those (MiB)",
        growth,
        " | constant",
    );
}
