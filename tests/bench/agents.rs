//! What it costs to know the state of many agents, and to meter them.

use arq_tests::{Setup, at_once, peer, test_image};

use crate::field::{Field, tuned};
use crate::report::{Goal, figure, guest_row, in_turn, time, verdict};

const SANDBOXES: usize = 100;
const MAKERS: usize = 4;
const COMMAND: &str =
    r#"command = ['sh', '-c', 'printf "\033]7501;state=working\007"; exec sleep 3600']"#;

pub fn run(_: &Field) {
    let api = peer("metered_api.py")
        .deadline(std::time::Duration::from_secs(1200))
        .spawn();
    api.expect("is open");
    let port = api.printed().split(' ').nth(1).unwrap().to_owned();
    let mut setup = Setup::sandboxed(test_image())
        .set("users.alice", &format!("max_sandboxes = {SANDBOXES}"))
        .set("profiles.dev", "detachable = true")
        .set("profiles.dev", COMMAND);
    setup.dir.write("secret", "key");
    let usual = format!(
        "upstream = 'http://127.0.0.1:{port}', header = 'key', paths = ['/v1'], secret_file = 'secret'"
    );
    for (name, more) in [
        ("plain", ""),
        ("metered", ", api = 'anthropic', server_tools = false"),
    ] {
        setup = setup.set(
            "profiles.dev.credentials",
            &format!("{name} = {{ {usual}{more} }}"),
        );
    }
    let gateway = setup.start();
    let ssh = tuned(&gateway.client).login("dev.0");

    let request = r#"{"model":"m","reply":"data: {}\n\n"}"#;
    let [metered, plain] = in_turn(101, |rival| {
        let url = format!(
            "http://127.0.0.1:3128/{}/v1/messages",
            ["metered", "plain"][rival]
        );
        let curl =
            format!("curl -fsS -o /dev/null -w '%{{time_starttransfer}}' -d '{request}' {url}");
        1000.0 * ssh.run(&curl).ok().parse::<f64>().unwrap()
    });
    let (more, plain) = (metered - plain, figure(plain));
    let judgement = format!(
        "{more:.2} more than unmetered ({plain}) | under 1 more{}",
        verdict(more < 1.0)
    );
    guest_row("First byte of a metered stream (ms)", metered, &judgement);

    at_once(MAKERS, |maker| {
        for index in (maker..SANDBOXES).step_by(MAKERS) {
            ssh.control(&format!("start dev.{index}")).ok();
        }
    });
    arq_tests::eventually("all have reported", || {
        ssh.control("ls").ok().matches("working").count() == SANDBOXES
    });
    let [listing, command] = in_turn(21, |rival| match rival {
        0 => time(|| ssh.control("ls").ok()),
        _ => time(|| ssh.run("true").ok()),
    });
    let judgement = Goal::AtMost(2.0).judge(
        listing,
        command,
        &format!("`ssh h true` ({})", figure(command)),
    );
    guest_row("`ls` over 100 sandboxes (ms)", listing, &judgement);
}
