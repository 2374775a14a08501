//! The real agents in a user's own image, and their settings in the operator's layer.

use arq_tests::{Gateway, assert_holds, busybox_image, test_image};

use super::mocks::Mock;
use super::{Agents, offer_images, shipped_setup};

const CLAUDE: &str = "claude --dangerously-skip-permissions -p";
const CODEX: &str = "codex exec --dangerously-bypass-approvals-and-sandbox --skip-git-repo-check";
const TASK: &str = "<run>echo ssh arq@$ARQ_HOST allow $ARQ_SANDBOX >answer</run>";

#[test(docker)]
fn the_agents_work_in_any_glibc_image_whatever_the_users_own_settings_and_know_where_they_are() {
    let model = Mock::model_api();
    let gateway = Gateway::serve(offer_images(shipped_setup(&model)));
    let Agents { gateway, model } = &Agents { gateway, model }.with_keys();
    for (name, agent, file, settings) in [
        (
            "claude.own",
            CLAUDE,
            ".claude/settings.json",
            r#"{"sandbox": {"enabled": true, "failIfUnavailable": true}}"#,
        ),
        (
            "codex.own",
            CODEX,
            ".codex/config.toml",
            "model_provider = 'openai'",
        ),
    ] {
        let before = model.prompts().len();
        gateway
            .client
            .control(&format!("new {name} --image {}", test_image()))
            .ok();
        let ssh = gateway.client.login(name);
        let save = format!("cd; mkdir -p $(dirname {file}); cat >{file}");
        ssh.exec(&save).feed(settings).ok();
        ssh.run(&format!("{agent} '{TASK}'")).ok();
        assert_eq!(
            ssh.run("cat answer").ok(),
            format!("ssh arq@arq-runner allow {name}")
        );
        assert_holds(
            &model.prompts()[before..],
            "ssh arq@$ARQ_HOST allow $ARQ_SANDBOX HOST",
        );
    }

    let without_glibc = format!("new claude.bare --image {}", busybox_image());
    assert_holds(
        &gateway.client.control(&without_glibc).arq_failure(),
        "needs glibc",
    );
}
