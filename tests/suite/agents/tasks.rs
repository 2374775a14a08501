//! The real agents at work in the shipped profiles, against a model API that demands the real key.

use arq_tests::{Authority, Gateway, Tmux, Web, assert_holds, docker, own_loopback};

use super::mocks::{KEY, Mock};
use super::{Agents, shipped_setup};

/// It also keeps every environment that the agent's tool can read, the agent's own among them.
const TASK: &str = "<run>cat /proc/[0-9]*/environ >seen; echo $((6 * 7)) >answer</run>";
const FINISHED: &str = "The task is finished.";

/// Logs at every level, to give the key every chance to show.
fn traced() -> Agents {
    let model = Mock::model_api();
    let gateway = Gateway::serve(shipped_setup(&model).log_level("trace"));
    Agents { gateway, model }.with_keys()
}

/// The search is made out here, as a pattern sent in would put the key there.
#[track_caller]
fn assert_done_without_the_key(gateway: &Gateway, sandbox: &str) {
    let ssh = gateway.client.login(sandbox);
    assert_eq!(ssh.run("cat answer").ok(), "42");

    let environments = ssh.run("cat seen; env").ok();
    assert_holds(&environments, "=placeholder");
    // Every mount but the image and the kernel's: so all that was made for this sandbox.
    let files = ssh.run(
        r#"awk '$2 != "/" && $2 !~ "^/(proc|sys)" { print $2 }' /proc/mounts |
            xargs -I{} find {} -xdev -type f -readable -print0 | xargs -0 cat"#,
    );
    let files = files.text();
    assert!(files.contains("defaultBranch"), "the home was not read");
    assert!(files.contains("=placeholder"), "the workspace was not read");
    let container = gateway.instance().container(sandbox);

    for (place, content) in [
        ("an environment", environments),
        ("a file", files),
        ("docker inspect", docker(["inspect", &container]).run().ok()),
        ("the gateway's log", gateway.log()),
    ] {
        assert!(!content.contains(KEY), "the key is in {place}");
    }
}

#[test(docker)]
fn claude_finishes_a_task_and_never_holds_the_key() {
    let Agents { gateway, model } = &traced();
    let command = format!("claude --dangerously-skip-permissions -p '{TASK}'");
    assert_eq!(gateway.client.login("claude").run(&command).ok(), FINISHED);
    model.process.expect_stderr("200 POST /v1/messages");
    assert_done_without_the_key(gateway, "claude");
}

#[test(docker)]
fn codex_finishes_a_task_and_never_holds_the_key() {
    let Agents { gateway, model } = &traced();
    let command = format!(
        "codex exec --dangerously-bypass-approvals-and-sandbox --skip-git-repo-check '{TASK}'"
    );
    assert_eq!(gateway.client.login("codex").run(&command).ok(), FINISHED);
    model.process.expect_stderr("200 POST /v1/responses");
    assert_done_without_the_key(gateway, "codex");
}

#[test(docker)]
fn claude_fetches_an_allowed_page_and_codex_is_offered_no_search_that_would_be_refused() {
    let (model, authority, address) = (Mock::model_api(), Authority::default(), own_loopback());
    let site = Web::options()
        .at(address, 443)
        .tls(&authority, &["docs.example.com"])
        .start();
    let setup = shipped_setup(&model);
    let pin = format!("[profiles.claude.egress.hosts]\n'docs.example.com' = '{address}'\n");
    setup
        .dir
        .write("gateway.toml", setup.dir.read("gateway.toml") + &pin);
    let gateway = Gateway::serve(setup);
    let Agents { gateway, model } = &Agents { gateway, model }.with_keys();

    let ssh = gateway.client.login("claude");
    ssh.exec("cat >ca.pem").feed(authority.pem()).ok();
    gateway.client.control("allow claude docs.example.com").ok();
    let fetch = "NODE_EXTRA_CA_CERTS=$PWD/ca.pem claude --dangerously-skip-permissions \
                 -p '<fetch>https://docs.example.com/page</fetch>'";
    assert_eq!(ssh.run(fetch).ok(), FINISHED);
    assert_eq!(site.requests()[0]["path"], "/page");

    let before = model.prompts().len();
    let codex = "codex exec --dangerously-bypass-approvals-and-sandbox --skip-git-repo-check hello";
    gateway.client.login("codex").run(codex).ok();
    let offered = &model.prompts()[before..];
    assert_holds(offered, "exec_command");
    assert!(
        !offered.contains("web_search") && !offered.contains("web.run"),
        "{offered}"
    );
}

fn type_a_task(profile: &str, ready: &str) {
    let agents = Agents::start().with_keys();
    let terminal = Tmux::login(&agents.gateway, profile);
    terminal.expect(ready);
    terminal.paste(TASK);
    terminal.expect("</run>");
    terminal.press("Enter");
    terminal.expect(FINISHED);
    assert_done_without_the_key(&agents.gateway, profile);
}

#[test(docker)]
fn claude_finishes_a_task_given_at_its_prompt() {
    type_a_task("claude", "bypass permissions on");
}

#[test(docker)]
fn codex_finishes_a_task_given_at_its_prompt() {
    type_a_task("codex", "YOLO mode");
}

#[test(docker)]
fn a_shipped_route_serves_only_the_models_endpoint_and_only_with_the_real_key() {
    let Agents { gateway, .. } = &Agents::start().with_keys();
    for (profile, name, endpoint) in [
        ("claude", "anthropic", "messages"),
        ("codex", "openai", "responses"),
    ] {
        let post = |path: &str| {
            let url = format!("http://127.0.0.1:3128/{name}/v1/{path}");
            let curl = format!("curl -s -w ' %{{http_code}}' -d '{{}}' {url}");
            gateway.client.login(profile).run(&curl).ok()
        };
        let refusal = post("files");
        assert!(refusal.ends_with(" 403"), "{refusal}");

        let set = format!("secret set {name}");
        gateway.client.login("arq").exec(&set).feed("wrong").ok();
        assert_holds(&post(endpoint), "not the real key");
    }
}
