//! The real agents, through `ssh` in tmux, as far as their prompts.

use arq_tests::{Gateway, Tmux, assert_holds};

use super::mocks::Mock;
use super::{Agents, shipped_setup};

#[test(docker)]
fn claude_opens_at_its_prompt_with_no_question() {
    let Agents { gateway, .. } = &Agents::start().with_keys();
    let terminal = Tmux::login(gateway, "claude.first");
    terminal.expect("bypass permissions on");
    terminal.expect("/workspace");
    terminal.press("some words");
    terminal.expect("❯\u{a0}some words");
}

#[test(docker)]
fn codex_opens_at_its_prompt_with_no_question() {
    let Agents { gateway, .. } = &Agents::start().with_keys();
    let terminal = Tmux::login(gateway, "codex.first");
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

#[test(docker)]
fn an_agent_without_its_key_is_refused_before_anything_is_created() {
    let Agents { gateway, .. } = &Agents::start();
    for (login, name) in [("claude", "anthropic"), ("codex", "openai")] {
        let output = gateway.client.login(login).tty().shell().run().exits(125);
        assert_holds(&output.stderr, &format!("secret set {name}"));
    }
    assert!(gateway.instance().is_empty());
}

#[test(docker)]
fn claude_sub_asks_for_a_login_and_shares_its_home() {
    let model = Mock::model_api();
    let setup = shipped_setup(&model);
    // With the real hosts allowed, Claude Code could reach them.
    let hosts = r#"allow = ["api.anthropic.com", "claude.ai", "platform.claude.com"]"#;
    let config = setup.dir.read("gateway.toml");
    assert_holds(&config, hosts);
    setup.dir.write("gateway.toml", config.replace(hosts, ""));
    let gateway = Gateway::serve(setup);

    let terminal = Tmux::login(&gateway, "claude-sub.first");
    terminal.expect("bypass permissions on");
    terminal.expect("/login");

    let [first, second] =
        ["claude-sub.first", "claude-sub.second"].map(|name| gateway.client.login(name));
    first.run("env | grep ^ANTHROPIC_").exits(1);
    first.run("echo once >~/.claude/login").ok();
    assert_eq!(second.run("cat ~/.claude/login").ok(), "once");
}
