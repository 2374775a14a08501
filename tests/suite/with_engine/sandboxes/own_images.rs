//! `--image`, `run_as = "image"` and `tools`.

use arq_tests::{Setup, assert_holds};

use super::{listed, setup, when_unused};

const WHO: &str = "echo $(id -u):$(id -g) $HOME";
const APP: &str = "RUN echo app:x:1001:1002::/home/app:/bin/sh >>/etc/passwd \
                   && mkdir -p -m 700 /home/app && echo mine >/home/app/note && chown -R 1001 /home/app";

fn choosing() -> Setup {
    setup(&["images = ['arq-tests-*']"])
}

/// An image with one agent, whose script is `body`, and its settings.
fn tools(setup: &Setup, body: &str) -> String {
    setup.image(&format!(
        "RUN mkdir -p /opt/agents/bin /etc/codex && echo managed >/etc/codex/config \
         && printf '{body}' >/opt/agents/bin/agent && chmod 755 /opt/agents/bin/agent"
    ))
}

#[test(any_engine)]
fn a_chosen_image_runs_as_its_own_user_unless_that_is_root() {
    let setup = choosing();
    let cases = [
        (format!("{APP}\nUSER app"), "1001:1002 /home/app"),
        (format!("{APP}\nUSER 1001:1002"), "1001:1002 /home/app"),
        (format!("{APP}\nUSER root"), "1000:1000 /home/dev"),
    ];
    let cases = cases.map(|(steps, who)| (setup.image(&steps), who));
    let gateway = setup.start();
    let ssh = &gateway.client;
    arq_tests::at_once(cases.len(), |index| {
        let (image, who) = &cases[index];
        let name = format!("dev.{index}");
        ssh.control(&format!("new {name} --image {image}")).ok();
        assert_eq!(ssh.login(&name).run(WHO).ok(), *who);
        assert_eq!(
            ssh.control(&format!("inspect {name} --json")).json()["image"],
            **image
        );
        assert_eq!(listed(ssh, &name)["pending"], false);
    });
    ssh.control("fork dev.0 dev.copy").ok();
    assert_eq!(
        ssh.login("dev.copy").run("id -u; cat ~/note").ok(),
        "1001\nmine"
    );
}

#[test(docker)]
fn a_sandbox_keeps_its_user_when_its_image_gets_to_pick() {
    let gateway = setup(&[]).with_image(&format!("{APP}\nUSER app")).start();
    gateway
        .client
        .run("umask 077; mkdir own; echo kept >own/file")
        .ok();
    let gateway = gateway.reconfigure(|it| it.set("profiles.dev", "run_as = 'image'"));
    assert_eq!(
        gateway.client.login("dev.new").run(WHO).ok(),
        "1001:1002 /home/app"
    );

    let other = format!("{APP}\nUSER 1005");
    let gateway = gateway.reconfigure(|it| it.with_image(&other));
    let ssh = &gateway.client;
    for name in ["dev", "dev.new"] {
        when_unused(ssh, "stop", name);
    }
    assert_eq!(ssh.run("id -u; cat own/file").ok(), "1000\nkept");
    assert_eq!(ssh.login("dev.new").run(WHO).ok(), "1001:1002 /home/app");
}

#[test(docker)]
fn only_what_the_profile_offers_can_be_chosen_and_for_as_long_as_it_does() {
    let setup = choosing();
    let image = setup.image("");
    let gateway = setup.start();
    let ssh = &gateway.client;
    assert_holds(
        &ssh.control("profiles").ok(),
        "dev takes --image arq-tests-*",
    );
    for (flags, expected) in [
        ("--image localhost:1/arq-tests-a", "they are: arq-tests-*"),
        ("--with db", "has no service db"),
        (
            &format!("--setup {}", "x".repeat(20_000)),
            "at most 16384 bytes",
        ),
    ] {
        assert_holds(
            &ssh.control(&format!("new dev {flags}")).arq_failure(),
            expected,
        );
    }
    assert!(gateway.instance().is_empty());

    ssh.control(&format!("new dev --image {image}")).ok();
    when_unused(ssh, "stop", "dev");
    let gateway = gateway.reconfigure(|it| it.set("profiles.dev", "images = []"));
    assert_holds(
        &gateway.client.run("true").arq_failure(),
        "is not among the `images`",
    );
}

#[test(docker)]
fn start_makes_the_sandbox_as_asked_and_never_passes_another_off_for_it() {
    let setup = choosing().set("profiles.dev", "detachable = true");
    let image = setup.image("RUN touch /chosen");
    let gateway = setup.start();
    let ssh = &gateway.client;
    ssh.control(&format!("start dev --image {image} --setup 'touch made'"))
        .ok();
    ssh.run("test -e /chosen && test -e made").ok();
    let other = ssh.control(&format!("start dev --image {image}"));
    assert_holds(&other.arq_failure(), "was made with another");
}

#[test(any_engine)]
fn tools_adds_the_agents_and_their_settings_read_only() {
    let setup = setup(&[]).with_image("");
    let image = tools(&setup, "#!/bin/sh\\necho ready");
    let gateway = setup
        .set("profiles.dev", &format!("tools = '{image}'"))
        .start();
    let ssh = &gateway.client;
    assert_eq!(
        ssh.run("agent; cat /etc/codex/config").ok(),
        "ready\nmanaged"
    );
    assert_eq!(ssh.shell().feed("agent\n").ok(), "ready");
    for path in ["/opt/agents/bin/agent", "/etc/codex/config"] {
        super::assert_read_only(ssh, path);
    }
}

#[test(any_engine)]
fn tools_that_cannot_run_in_the_image_are_refused_with_the_cause() {
    let setup = setup(&[]).with_image("");
    let image = tools(&setup, "#!/no/loader\\n");
    let gateway = setup
        .set("profiles.dev", &format!("tools = '{image}'"))
        .start();
    let refusal = gateway.client.control("new dev").arq_failure();
    assert_holds(&refusal, "agent needs /no/loader, which the image lacks");
    assert_eq!(super::names(&gateway.client), [""; 0]);
}

#[test(docker)]
fn sandboxes_share_one_copy_of_the_tools_and_an_old_one_goes_with_its_last_user() {
    let setup = setup(&[]).with_image("");
    let [old, new] = ["old", "new"].map(|it| tools(&setup, &format!("#!/bin/sh\\necho {it}")));
    let gateway = setup
        .set("profiles.dev", &format!("tools = '{old}'"))
        .start();
    let agent =
        |gateway: &arq_tests::Gateway, name: &str| gateway.client.login(name).run("agent").ok();
    let copies =
        |gateway: &arq_tests::Gateway| gateway.instance().volumes(&["arq.role=tools"]).len();
    arq_tests::at_once(2, |index| {
        assert_eq!(agent(&gateway, &format!("dev.{index}")), "old")
    });
    assert_eq!(copies(&gateway), 1);

    let gateway = gateway.reconfigure(|it| it.set("profiles.dev", &format!("tools = '{new}'")));
    assert_eq!(listed(&gateway.client, "dev.0")["pending"], true);
    when_unused(&gateway.client, "stop", "dev.0");
    assert_eq!(
        [agent(&gateway, "dev.0"), agent(&gateway, "dev.1")],
        ["new", "old"]
    );
    gateway.client.control("rm --force dev.1").ok();
    assert_eq!(copies(&gateway), 1);
}
