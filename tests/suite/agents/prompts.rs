//! The real agents, through `ssh` in tmux. They have no network, and are given nothing to do.

use arq_tests::{Gateway, assert_holds};

use super::gateway;
use super::tmux::Tmux;

fn open(gateway: &Gateway, login: &str, key: &str) -> Tmux {
    let ssh = gateway.client.login(login).command_line();
    Tmux::run(&format!("{key}=placeholder {ssh} -o SendEnv={key} server"))
}

#[test]
fn claude_opens_at_its_prompt_with_no_question() {
    let gateway = gateway();
    let terminal = open(&gateway, "claude.first", "ANTHROPIC_AUTH_TOKEN");
    terminal.expect("bypass permissions on");
    terminal.expect("/workspace");
    terminal.press("some words");
    terminal.expect("❯\u{a0}some words");
}

#[test]
fn codex_opens_at_its_prompt_with_no_question() {
    let gateway = gateway();
    let terminal = open(&gateway, "codex.first", "OPENAI_API_KEY");
    terminal.expect("YOLO mode");
    terminal.expect("/workspace");
    terminal.press("some words");
    terminal.expect("› some words");

    let home = gateway
        .client
        .login("codex.first")
        .run("du -sm ~ | cut -f1");
    let mib: u32 = home.ok().parse().unwrap();
    assert!(mib < 50, "Codex put {mib} MiB into its home");
}

#[test]
fn an_agent_without_its_key_is_refused_with_the_variables_name() {
    let gateway = gateway();
    for (login, key) in [
        ("claude", "ANTHROPIC_AUTH_TOKEN"),
        ("codex", "OPENAI_API_KEY"),
    ] {
        let output = gateway.client.login(login).tty().shell().run().exits(125);
        assert_holds(&output.stderr, key);
    }
}
