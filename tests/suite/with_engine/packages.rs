//! The packages of `scripts/package.sh`, each installed in a container as `docs/operations.md` says.

use std::path::Path;
use std::sync::LazyLock;
use std::time::Duration;
use std::{env, fs};

use arq_tests::{
    Cmd, Container, Key, Scratch, Setup, assert_holds, docker, eventually, test_image,
};

const CONFIG: &str = "--config /etc/arq/gateway.toml";

/// Holds both packages of the binary under test.
static PACKAGES: LazyLock<Scratch> = LazyLock::new(|| {
    let dir = Scratch::default();
    let built = env::current_exe().unwrap();
    let built = built.ancestors().nth(2).unwrap().join("arq-gateway");
    Cmd::new(Path::new(env!("CARGO_MANIFEST_DIR")).join("../scripts/package.sh"))
        .arg(dir.root())
        .env(
            "ARQ_GATEWAY",
            env::var_os("ARQ_GATEWAY").unwrap_or(built.into()),
        )
        .env("ARQ_GZIP_LEVEL", "1")
        .deadline(Duration::from_secs(300))
        .run()
        .ok();
    dir
});

/// A machine with no network, the engine's socket, the group `docker`, and the packages in `/packages`.
fn server() -> Container {
    let format = "--format={{.Endpoints.docker.Host}}";
    let host = docker(["context", "inspect", format]).run().ok();
    let socket = host.strip_prefix("unix://").expect("a local engine");
    let server = Container::start_with(&[
        "--network=none",
        &format!("--volume={socket}:/var/run/docker.sock"),
        &format!("--volume={}:/packages:ro", PACKAGES.root().display()),
    ]);
    // Slim images are set to leave out manuals.
    let prepare = "rm -f /etc/dpkg/dpkg.cfg.d/*
        groupadd --non-unique --gid $(stat -c %g /var/run/docker.sock) docker";
    server.exec(prepare).run().ok();
    server
}

/// A script, run as the unit runs the gateway: as `arq`, with that user's groups.
fn as_service(server: &Container, script: &str) -> Cmd {
    docker(["exec", "--user=arq", "--workdir=/", &server.name]).args(["sh", "-c", script])
}

#[track_caller]
fn assert_manuals_and_completions(server: &Container, prefix: &str, zsh: &str) {
    let read = |path: &str| {
        let script = format!("zcat -f {prefix}/share/{path}");
        server.exec(&script).run().ok()
    };
    assert_holds(&read("man/man1/arq-gateway.1.gz"), ".TH");
    assert_holds(&read("man/man1/arq-gateway-init.1.gz"), "listen");
    for path in [
        "bash-completion/completions/arq-gateway",
        "fish/vendor_completions.d/arq-gateway.fish",
        &format!("zsh/{zsh}/_arq-gateway"),
    ] {
        assert_holds(&read(path), "ssh-config");
    }
}

/// Goes from `init` to a session and a reload, by the commands in the installed `unit`.
#[track_caller]
fn assert_serves(server: &Container, unit: &str) {
    let (target, key) = (Container::start(), Key::ed25519());
    let private = fs::read(key.path()).unwrap();
    let save = "umask 077; cat >/root/key; ssh-keygen -y -f /root/key >/root/key.pub";
    server.exec(save).feed(private).ok();
    let init = format!(
        "umask 077; arq-gateway init /etc/arq --state-dir /var/lib/arq --container {} --key /root/key.pub",
        target.name
    );
    assert_holds(&server.exec(&init).run().ok(), "sudo -u arq arq-gateway");

    // Root would leave a host key that the service cannot read.
    let check = format!("arq-gateway check {CONFIG}");
    assert_holds(&server.exec(&check).run().exits(1).text(), "sudo -u arq");
    assert_eq!(server.exec("ls -A /var/lib/arq").run().ok(), "");
    as_service(server, &check).run().ok();
    let writable = as_service(server, "find /etc/arq -writable");
    assert_eq!(writable.run().ok(), "");
    let public = server.exec("find /etc/arq /var/lib/arq -perm /007");
    assert_eq!(public.run().ok(), "");

    let unit = server.exec(&format!("cat {unit}")).run().ok();
    let setting = |key: &str| unit.lines().find_map(|line| line.strip_prefix(key));
    assert_eq!(setting("User="), Some("arq"));
    let start = format!("echo $$ >/tmp/pid; exec {}", setting("ExecStart=").unwrap());
    let mut service = as_service(server, &start).spawn();
    service.expect_stderr("listening");

    for (part, file) in [("config", "config"), ("known-hosts", "known_hosts")] {
        let print = format!("arq-gateway ssh-config {CONFIG} --only {part}");
        let text = as_service(server, &print).run().ok();
        let save = format!("mkdir -p /root/.ssh; cat >/root/.ssh/{file}");
        server.exec(&save).feed(text).ok();
    }
    let ssh = "ssh -i /root/key -o BatchMode=yes arq-runner 'hostname; exit 7'";
    assert_eq!(
        server.exec(ssh).run().exits(7).text(),
        target.exec("hostname").run().ok()
    );

    let reload = setting("ExecReload=").unwrap().replace("$$", "$");
    let reload = format!("MAINPID=$(cat /tmp/pid) {reload}");
    as_service(server, &reload).run().ok();
    service.expect_stderr("config reloaded");
    as_service(server, "kill $(cat /tmp/pid)").run().ok();
    service.wait().exits(0);
}

#[test(docker)]
fn the_deb_serves_a_session_and_its_state_outlasts_a_purge() {
    let (server, install) = (server(), "dpkg -i /packages/*.deb");
    assert_holds(&server.exec(install).run().ok(), "arq-gateway init");
    assert_manuals_and_completions(&server, "/usr", "vendor-completions");
    assert_serves(&server, "/lib/systemd/system/arq-gateway.service");

    let kept = "find /etc/arq /var/lib/arq -printf '%p %u %g %m %s %T@\\n'";
    let before = server.exec(kept).run().ok();
    assert_holds(&before, "/var/lib/arq/host_key arq arq 600");
    server.exec(install).run().ok();
    server.exec("dpkg --purge arq-gateway").run().ok();
    server.exec("test -e /usr/bin/arq-gateway").run().exits(1);
    assert_eq!(server.exec(kept).run().ok(), before);
}

#[test(docker)]
fn the_tarball_serves_a_session() {
    let server = server();
    let install = "tar -xf /packages/*.tar.gz -C /usr/local --strip-components=1 --no-overwrite-dir \
                   && /usr/local/libexec/arq-gateway/setup";
    server.exec(install).run().ok();
    assert_manuals_and_completions(&server, "/usr/local", "site-functions");
    assert_serves(&server, "/usr/local/lib/systemd/system/arq-gateway.service");
}

/// Each person has a key and an ssh config in `/root/NAME`.
#[test(docker)]
fn from_the_deb_a_team_needs_only_ssh_and_outlasts_a_kill() {
    let server = server();
    let run = |script: &str| server.exec(script).run();
    let ssh = |who: &str, rest: &str| {
        let own = format!("-F {who}/config -oUserKnownHostsFile={who}/hosts -i {who}/key");
        format!("cd /root && ssh {own} -oBatchMode=yes {rest}")
    };
    let arq = |who: &str, command: &str| run(&ssh(who, &format!("arq@arq-runner {command}")));
    // The janitor finds sandboxes by their instance.
    let usual = Setup::sandboxed(test_image());
    usual.save();
    let instance = usual.dir.read("gateway.toml");
    let instance = instance
        .lines()
        .find(|line| line.starts_with("instance"))
        .unwrap();
    run(&format!(
        "set -e; dpkg -i /packages/*.deb; cd /root
        for who in admin bob carol; do mkdir $who; ssh-keygen -q -t ed25519 -N '' -f $who/key; done
        arq-gateway init /etc/arq --state-dir /var/lib/arq --image {} --key admin/key.pub",
        test_image()
    ))
    .ok();
    let written = run("cat /etc/arq/gateway.toml").ok();
    assert_holds(&written, "50GiB");
    let config = format!(
        "{instance}\n{}\ndetachable = true\n",
        written.replace("50GiB", "30MiB")
    );
    server.exec("cat >/etc/arq/gateway.toml").feed(config).ok();
    let serve = || {
        let start = format!("echo $$ >/tmp/pid; exec arq-gateway serve {CONFIG}");
        let service = as_service(&server, &start).spawn();
        service.expect_stderr("listening");
        service
    };
    let save = |path: &str, text: &str| server.exec(&format!("cat >/root/{path}")).feed(text).ok();
    let mut service = serve();
    let mut kill_and_serve = || {
        as_service(&server, "kill -9 $(cat /tmp/pid)").run().ok();
        eventually("it has ended", || {
            run("test -e /proc/$(cat /tmp/pid)").code == Some(1)
        });
        service = serve();
    };
    for (part, file) in [("config", "admin/config"), ("known-hosts", "admin/hosts")] {
        let print = format!("arq-gateway ssh-config {CONFIG} --only {part}");
        save(file, &as_service(&server, &print).run().ok());
    }

    for who in ["bob", "carol"] {
        let added = arq("admin", &format!("user add {who} --json <{who}/key.pub")).json();
        save(
            &format!("{who}/config"),
            added["ssh_config"].as_str().unwrap(),
        );
        save(
            &format!("{who}/hosts"),
            added["known_hosts"].as_str().unwrap(),
        );
        arq(who, "start dev").ok();
    }
    arq("carol", "send dev \"'echo mine >file; kept=\\$((6 * 7))'\"").ok();

    let old = arq("bob", "key ls --json").json()[0]["fingerprint"].take();
    run("cd /root; cp -a bob lost; ssh-keygen -q -t ed25519 -N '' -f new").ok();
    arq("bob", "key add <new.pub").ok();
    run("cd /root; mv new bob/key; mv new.pub bob/key.pub").ok();
    arq("bob", &format!("key rm {}", old.as_str().unwrap())).ok();
    arq("bob", "share dev carol --type").ok();
    kill_and_serve();
    arq("lost", "ls").exits(255);
    arq("carol", "send bob/dev \"'echo \\$((5 * 11))'\"").ok();
    eventually("carol sees it", || {
        arq("carol", "peek bob/dev").ok().contains("55")
    });

    let fill = ssh("bob", "arq-runner 'head -c 40M /dev/zero >large; sleep 10'");
    assert_holds(&run(&fill).exits(125).stderr, "disk of 30MiB");
    assert_holds(&arq("bob", "inbox --json").ok(), "disk");
    kill_and_serve();
    run(&ssh("bob", "arq-runner 'sleep 2; test -s large'")).ok();
    assert_holds(&arq("admin", "user rm bob").arq_failure(), "still has dev");
    arq("admin", "user rm bob --force").ok();
    kill_and_serve();

    arq("bob", "ls").exits(255);
    let left = arq("admin", "ls --all --json").json();
    assert_eq!(
        (left.as_array().unwrap().len(), &left[0]["owner"]),
        (1, &"carol".into())
    );
    arq("carol", "send dev \"'echo \\$kept \\$(cat file)'\"").ok();
    eventually("her shell and file are there", || {
        arq("carol", "peek dev").ok().contains("42 mine")
    });
    as_service(&server, "kill $(cat /tmp/pid)").run().ok();
    service.wait().exits(0);
}
