//! Several clients on one terminal.

use arq_tests::{Agent, Key, Signal, Terminal, assert_holds};

use super::{PROMPT, Sandbox, attach_by, setup};

#[test(any_engine)]
fn clients_share_the_terminal_at_the_size_of_the_last_to_attach_or_type() {
    let sandbox = Sandbox::new();
    let first = sandbox.attach(24, 80);
    sandbox.expect_size("24 80");
    let second = sandbox.attach(30, 100);
    sandbox.expect_size("30 100");
    for (typist, size) in [(&first, "24 80"), (&second, "30 100")] {
        typist.press("echo \"size $(stty size)\"\r");
        first.process.expect(&format!("size {size}"));
        second.process.expect(&format!("size {size}"));
    }
    second.resize(35, 90);
    sandbox.expect_size("35 90");
}

#[test(any_engine)]
fn a_stalled_client_holds_up_nobody_and_is_repainted() {
    let sandbox = Sandbox::new();
    let live = sandbox.window(24, 80);
    live.expect(PROMPT);
    let stalled = sandbox.attach(24, 80);
    stalled.process.signal(Signal::STOP);
    sandbox.send("yes $(seq -s, 25) | head -c 16M; echo; echo done-$((6 * 7))");
    live.expect("done-42");

    stalled.process.signal(Signal::CONT);
    stalled.process.expect("done-42");
    assert!(
        stalled.process.printed().len() < 16 << 20,
        "nothing was skipped"
    );
    stalled.press("echo back-$((6 * 7))\r");
    stalled.process.expect("back-42");
    live.expect("back-42");
}

#[test(any_engine)]
fn a_lone_stalled_client_does_not_block_the_program() {
    let sandbox = Sandbox::new();
    let stalled = sandbox.attach(24, 80);
    stalled.process.signal(Signal::STOP);
    sandbox.send("yes $(seq -s, 25) | head -c 16M; echo; echo done-$((6 * 7))");
    sandbox.expect("done-42");
}

#[test(any_engine)]
fn a_watcher_sees_the_screen_and_can_neither_type_nor_resize() {
    let sandbox = Sandbox::started();
    let (control, watch) = (sandbox.ssh.login("arq"), format!("watch {}", sandbox.name));
    assert_holds(&control.run(&watch).arq_failure(), "-t");

    for key in ["q", "\x03"] {
        let mut watcher = Terminal::run(control.tty().exec(&watch), 50, 150);
        watcher.process.expect(PROMPT);
        watcher.press("touch typed\r");
        watcher.resize(20, 60);
        sandbox.send(&format!("echo live-$((6 * 7))-{}", key.as_bytes()[0]));
        watcher
            .process
            .expect(&format!("live-42-{}", key.as_bytes()[0]));
        watcher.press(key);
        watcher.process.wait().ok();
        assert_eq!(sandbox.size(), "40 120");
        let screen = sandbox.peek();
        assert!(
            !screen.contains("typed") && !screen.contains("^C"),
            "{screen}"
        );
    }
}

#[test(any_engine)]
fn another_user_cannot_see_or_steer_the_terminal() {
    let key = Key::ed25519();
    let gateway = setup().user("bob", &key.public()).start();
    let sandbox = Sandbox::on(&gateway, "dev");
    sandbox.control("start", "").ok();
    let id = sandbox.inspect()["id"].as_str().unwrap().to_owned();
    let bob = gateway.client.key(&key);
    for name in ["dev", "alice/dev", &id] {
        bob.control(&format!("peek {name}")).arq_failure();
        bob.control(&format!("send {name} text")).arq_failure();
        bob.tty().control(&format!("watch {name}")).exits(125);
    }
}

#[test(any_engine)]
fn the_forwarded_agent_is_that_of_the_latest_client() {
    let sandbox = Sandbox::new();
    for round in 0..2 {
        let agent = Agent::start();
        let client = attach_by(&agent.forwarded_by(&sandbox.ssh), 24, 200);
        client.press(&format!("ssh-add -L; echo listed-$(({round}))\r"));
        client.process.expect(&format!("listed-{round}"));
        let public = agent.key.public();
        assert_holds(&client.process.printed(), public.split(' ').nth(1).unwrap());
        drop(client);
        sandbox.expect_terminal("detached");
    }
    sandbox.send("ssh-add -L || echo gone-$((6 * 7))");
    sandbox.expect("gone-42");
}
