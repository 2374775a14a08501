//! The real agents with nobody attached, and with a client that comes back.

use arq_tests::{Client, Gateway, Tmux, eventually, eventually_same};

use super::Agents;

const FINISHED: &str = "The task is finished.";

struct Agent {
    profile: &'static str,
    /// On the screen once it takes input.
    ready: &'static str,
    /// Comes before what is typed.
    prompt: &'static str,
}

const CLAUDE: Agent = Agent {
    profile: "claude",
    ready: "bypass permissions on",
    prompt: "❯\u{a0}",
};
const CODEX: Agent = Agent {
    profile: "codex",
    ready: "YOLO mode",
    prompt: "› ",
};

/// The ids of the processes that have the agent's name.
#[track_caller]
fn pids(gateway: &Gateway, name: &str) -> String {
    let find = format!("grep -slx {name} /proc/[0-9]*/comm | head -n 1 | grep .");
    gateway.client.login(name).run(&find).ok()
}

fn comes_back(
    Agent {
        profile,
        ready,
        prompt,
    }: Agent,
) {
    let Agents {
        gateway,
        model: _model,
    } = Agents::start().with_keys();
    let first = Tmux::login(&gateway, profile);
    first.expect(ready);
    first.paste("<run>echo one >first</run>");
    first.expect("</run>");
    first.press("Enter");
    first.expect(FINISHED);
    first.press("half typed");
    first.expect(&format!("{prompt}half typed"));

    // At the same size the agent draws nothing, so this screen is all the guest's work.
    let same_size = Tmux::login(&gateway, profile);
    eventually_same(|| (same_size.state(), first.state()));
    drop(same_size);

    let (before, modes) = (pids(&gateway, profile), first.modes());
    first.kill_client();
    let gateway = gateway.restart();
    let ssh = gateway.client.login(profile);
    let window = Tmux::ssh(&ssh, "", 30, 100);
    window.expect(FINISHED);
    window.expect(&format!("{prompt}half typed"));
    eventually_same(|| (window.modes(), modes.clone()));
    eventually_same(|| {
        let peek = ssh.control(&format!("peek {profile}")).ok();
        (window.screen().trim_end().into(), peek.trim_end().into())
    });
    assert_eq!(pids(&gateway, profile), before);

    window.click(1, 90);
    for _ in "typed".chars() {
        window.press("Left");
    }
    window.press("re");
    window.expect(&format!("{prompt}half retyped"));
    // Unbracketed, the first line would be submitted alone.
    window.paste("<run>echo two >second\necho three >>second</run>");
    window.expect("</run>");
    window.press("Enter");
    eventually("the task is done", || {
        ssh.run("cat second").text() == "two\nthree"
    });
}

#[test(docker)]
fn claude_comes_back_after_its_client_and_the_gateway_are_killed() {
    comes_back(CLAUDE);
}

#[test(docker)]
fn codex_comes_back_after_its_client_and_the_gateway_are_killed() {
    comes_back(CODEX);
}

#[track_caller]
fn expect_peek(ssh: &Client, sandbox: &str, text: &str) {
    eventually_same(|| {
        let screen = ssh.control(&format!("peek {sandbox}")).ok();
        let shown = if screen.contains(text) {
            text.into()
        } else {
            screen
        };
        (shown, text.into())
    });
}

fn works_unattended(Agent { profile, ready, .. }: Agent) {
    let Agents { gateway, .. } = &Agents::start().with_keys();
    let ssh = gateway.client.login(profile);
    let control = |verb: &str, rest: &str| ssh.control(&format!("{verb} {profile} {rest}")).ok();
    let expect_file = |name: &str| {
        eventually_same(|| {
            let found = match ssh.run(&format!("test -e {name}")).code {
                Some(0) => name.into(),
                _ => format!(
                    "no file {name}, and the screen shows:\n{}",
                    control("peek", "")
                ),
            };
            (found, name.into())
        });
    };

    control("start", "");
    expect_peek(&ssh, profile, ready);
    control("stop", "--force");

    // It is told to resume, and has no conversation yet.
    control("start", "-- '<run>touch started</run>'");
    expect_file("started");
    expect_peek(&ssh, profile, FINISHED);
    control("send", "'<run>touch steered</run>'");
    expect_file("steered");
    control("stop", "--force");

    control("start", "-- '<run>touch resumed</run>'");
    expect_file("resumed");
    expect_peek(&ssh, profile, "touch started");

    // Held up while the text comes, it must not take the Enter for a part of it.
    // The list is made once, as a child that has just been forked has the agent's name only briefly.
    let hold_up = format!(
        "all=$(grep -slx {profile} /proc/[0-9]*/comm | cut -d/ -f3)
        kill -STOP $all && {{ (sleep 1; kill -CONT $all) >/dev/null 2>&1 & }}"
    );
    ssh.run(&hold_up).ok();
    control("send", "'<run>touch late</run>'");
    expect_file("late");
}

#[test(docker)]
fn claude_works_unattended_and_resumes_with_or_without_a_conversation() {
    works_unattended(CLAUDE);
}

#[test(docker)]
fn codex_works_unattended_and_resumes_with_or_without_a_conversation() {
    works_unattended(CODEX);
}
