//! Herdr as a profile's command, with both agents in its panes.

use std::fs;
use std::time::Duration;

use arq_tests::{Cmd, Gateway, Tmux, eventually};

use super::mocks::Mock;
use super::{Agents, IMAGE, SHIPPED, shipped_setup};

/// Herdr's prefix key.
const PREFIX: &str = "C-s";

fn start() -> Agents {
    let build = concat!(env!("CARGO_MANIFEST_DIR"), "/projects/images/build.sh");
    let build = Cmd::new(build).arg("herdr");
    let image = build.deadline(Duration::from_secs(1200)).run().ok();
    let model = Mock::model_api();
    let setup = shipped_setup(&model);
    let upstream = format!("http://127.0.0.1:{}", model.port);
    let example = fs::read_to_string(format!("{SHIPPED}/examples/herdr.toml")).unwrap();
    let config = setup.dir.read("gateway.toml").replace(&*IMAGE, &image)
        + &example.replace("https://api.openai.com", &upstream);
    setup.dir.write("gateway.toml", config);
    let gateway = Gateway::serve(setup);
    Agents { gateway, model }.with_keys()
}

fn enter(window: &Tmux, line: &str, echo: &str) {
    window.paste(line);
    window.expect(echo);
    window.press("Enter");
}

#[test(docker, projects)]
fn both_agents_in_herdr_outlive_the_client_and_the_gateway() {
    let Agents {
        gateway,
        model: _model,
    } = start();
    let first = Tmux::ssh(&gateway.client.login("herdr"), "", 40, 220);
    first.expect("No active workspace");
    first.press("n");
    enter(&first, "work", "work");
    first.expect("/workspace$");
    enter(
        &first,
        "claude --dangerously-skip-permissions",
        "skip-permissions",
    );
    first.expect("bypass permissions on");
    first.press(PREFIX);
    first.press("v");
    first.expect("/workspace$");
    enter(
        &first,
        "codex --dangerously-bypass-approvals-and-sandbox",
        "and-sandbox",
    );
    first.expect("YOLO mode");

    let agents = "grep -slxE 'claude|codex|herdr' /proc/[0-9]*/comm | sort";
    let before = gateway.client.login("herdr").run(agents).ok();
    assert!(before.lines().count() >= 3, "{before}");
    first.kill_client();
    let gateway = gateway.restart();
    let ssh = gateway.client.login("herdr");
    let window = Tmux::ssh(&ssh, "", 40, 220);
    window.expect("bypass permissions on");
    window.expect("YOLO mode");
    assert_eq!(ssh.run(agents).ok(), before);

    enter(&window, "<run>echo 2 >codex</run>", "codex</run>");
    window.click(10, 60);
    enter(&window, "<run>echo 1 >claude</run>", "claude</run>");
    eventually("both have done their task", || {
        ssh.run("cat claude codex").text() == "1\n2"
    });
    let asked = ssh.control("inbox").ok();
    assert!(!asked.contains("egress"), "{asked}");
}
