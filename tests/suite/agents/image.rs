//! The image's tools and the skeletons, as a session finds them.

use arq_tests::{Cmd, Scratch, assert_holds, docker};

use super::{Agents, IMAGE};

#[test(docker)]
fn the_tools_work_for_the_user_dev() {
    let Agents { gateway, .. } = &Agents::start();
    let script = r#"set -e
        echo "$(id -un) $(id -u):$(id -g) $HOME"
        echo 'int main() { return 0; }' >a.c && make -s a && ./a
        python3 -c 'import ssl; print(ssl.create_default_context().cert_store_stats()["x509_ca"] > 0)'
        node -p '6 * 7'
        ssh -G example.com >/dev/null
        socat -V >/dev/null"#;
    let output = gateway.client.run(script).ok();
    assert_eq!(output, "dev 1000:1000 /home/dev\nTrue\n42");
}

#[test(docker)]
fn the_toolchain_is_the_pinned_one_and_node_is_new_enough_for_current_tools() {
    let Agents { gateway, .. } = &Agents::start();
    let pinned = concat!(
        include_str!("../../../sandbox/agents/toolchain/packages.txt"),
        include_str!("../../../sandbox/agents/toolchain/bun.txt")
    );
    let pins = Vec::from_iter(pinned.lines().filter_map(|line| line.split_once(" ==")));
    assert_eq!(pins.len(), 5);
    for (package, version) in pins {
        let program = package.trim_end_matches("js");
        assert_holds(
            &gateway.client.run(&format!("{program} --version")).ok(),
            version,
        );
    }
    let major = gateway
        .client
        .run("node -p 'parseInt(process.versions.node)'")
        .ok();
    assert!(major.parse::<u32>().unwrap() >= 24, "{major}");
}

#[test(docker)]
fn bun_installs_a_package_and_tests_typescript() {
    let Agents { gateway, .. } = &Agents::start();
    let script = r#"set -e
        mkdir answer && echo '{"name": "answer", "version": "1.0.0"}' >answer/package.json
        echo 'export const answer: number = 42' >answer/index.ts
        echo '{}' >package.json && bun add ./answer >&2
        echo 'import {answer} from "answer"; test("it", () => expect(answer).toBe(42))' >a.test.ts
        bun test 2>&1"#;
    assert_holds(&gateway.client.run(script).ok(), "1 pass");
}

#[test(docker)]
fn what_the_user_installs_is_on_the_path_of_commands_and_login_shells() {
    let Agents { gateway, .. } = &Agents::start();
    let install = r#"set -e
        echo '{"name": "greet", "version": "1.0.0", "bin": "greet.js"}' >package.json
        printf '#!/usr/bin/env node\nconsole.log("hello")\n' >greet.js
        npm install --global --offline .
        test "$(python3 -m site --user-base)" = "$(npm prefix --global)""#;
    gateway.client.run(install).ok();
    assert_eq!(gateway.client.run("greet").ok(), "hello");
    assert_eq!(gateway.client.shell().feed("greet\n").ok(), "hello");
}

#[test(docker)]
fn each_profile_takes_a_push_into_its_workspace_and_can_commit() {
    let Agents { gateway, .. } = &Agents::start();
    let laptop = Scratch::default();
    let git = |args: &str| {
        Cmd::new("git")
            .args(["-c", "user.name=A", "-c", "user.email=a@example.com"])
            .args(args.split(' '))
            .env("HOME", laptop.root())
            .current_dir(laptop.root())
    };
    laptop.write("file", "pushed");
    for step in ["init -b main", "add file", "commit -m first"] {
        git(step).run().ok();
    }
    for profile in ["claude", "codex", "tmp"] {
        // One connection, as an ephemeral sandbox lasts no longer.
        let connection = gateway.client.login(profile).share();
        let ssh = &connection.client;
        ssh.run("git init").ok();
        git("push server:/workspace main")
            .env("GIT_SSH_COMMAND", ssh.command_line())
            .run()
            .ok();
        assert_eq!(ssh.run("cat file").ok(), "pushed");
        let author = ssh.run("git commit -q --allow-empty -m second && git log -1 --format=%ae");
        assert_eq!(author.ok(), format!("{profile}@example.com"));
    }
}

#[test(docker)]
fn tmp_keeps_nothing_for_the_next_connection() {
    let Agents { gateway, .. } = &Agents::start();
    let ssh = gateway.client.login("tmp");
    ssh.run("touch left ~/left").ok();
    ssh.run("test ! -e left && test ! -e ~/left").ok();
}

#[test(docker)]
fn an_optional_program_needs_both_a_version_and_a_checksum() {
    for name in ["NODE", "BUN", "PI", "CURSOR_AGENT", "HERDR"] {
        for (given, missing) in [("VERSION", "SHA256"), ("SHA256", "VERSION")] {
            let output = docker(["run", "--rm", "--network", "none"])
                .args(["--env", &format!("{name}_{given}=1"), &IMAGE])
                .args(["bash", "/opt/agents/extras.sh"])
                .run();
            assert_holds(&output.exits(1).stderr, &format!("so {name}_{missing}"));
        }
    }
}
