//! `start`, `peek` and `ls`, as a script uses them.

use arq_tests::{Cmd, Setup, Terminal, assert_holds, eventually, test_image};

use super::{PROMPT, Sandbox};

#[test(any_engine)]
fn start_takes_arguments_through_a_real_shell_and_from_stdin() {
    let sandbox = Sandbox::new();
    let (name, control) = (&sandbox.name, sandbox.ssh.login("arq"));
    let ssh = control.command_line();
    let line = format!(r#"{ssh} server "start {name} -- 'fix the tests' '\$HOME; *'""#);
    Cmd::new("sh").args(["-c", &line]).run().ok();
    sandbox.expect("args:[--bypass][fix the tests][$HOME; *].\nready>");
    assert_eq!(sandbox.size(), "40 120");
    sandbox.control("start", "").arq_failure();

    for (options, shown) in [
        ("", "[--bypass][--resume]"),
        ("--no-bypass", "[--resume]"),
        ("--fresh", "[--bypass]"),
    ] {
        sandbox.send("exit");
        sandbox.expect_terminal("exited");
        let start = control.exec(&format!("start {name} {options} -- first -"));
        start.feed("it's \"quoted\"").ok();
        sandbox.expect(&format!("args:{shown}[first][it's \"quoted\"].\nready>"));
    }
}

#[test(any_engine)]
fn start_passes_on_only_the_accepted_variables() {
    let sandbox = Sandbox::new();
    let ssh = sandbox.ssh.with(&["-o", "SetEnv=LC_MINE=yes OTHER=no"]);
    ssh.control(&format!("start {}", sandbox.name)).ok();
    sandbox.expect(PROMPT);
    sandbox.send("echo \"<$LC_MINE,$OTHER>\"");
    sandbox.expect("<yes,>");
}

#[test(any_engine)]
fn start_attaches_when_asked_to() {
    let sandbox = Sandbox::new();
    assert_holds(&sandbox.control("start", "--attach").arq_failure(), "-t");
    let start = |rest: &str| {
        let command = format!("start {} --attach {rest}", sandbox.name);
        Terminal::run(sandbox.ssh.login("arq").tty().exec(&command), 30, 100)
    };
    let mut first = start("-- task");
    first.process.expect("args:[--bypass][task].");
    first.process.expect(PROMPT);
    assert_eq!(sandbox.size(), "30 100");
    start("-- another").process.wait().exits(125);

    let second = start("");
    second.process.expect(PROMPT);
    second.press("exit 5\r");
    first.process.wait().exits(5);
}

#[test(any_engine)]
fn ls_shows_the_terminals_state_and_its_last_output() {
    let sandbox = Sandbox::new();
    let listed = || {
        let all = sandbox.ssh.control("ls --json").json();
        let mut all = all.as_array().unwrap().iter();
        all.find(|entry| entry["name"] == *sandbox.name)
            .unwrap()
            .clone()
    };
    let expect = |state: &str| {
        eventually(&format!("ls says {state}"), || {
            listed()["terminal"] == state
        });
        let table = sandbox.ssh.control("ls").ok();
        let mut rows = table.lines();
        let row = rows.find(|row| row.split_whitespace().any(|word| word == sandbox.name));
        assert_holds(row.unwrap(), state);
    };

    sandbox.control("new", "").ok();
    for field in ["terminal", "last_output", "exit"] {
        assert!(listed().get(field).expect(field).is_null(), "{field}");
    }
    sandbox.control("peek", "").arq_failure();

    let client = sandbox.attach(24, 80);
    expect("attached");
    drop(client);
    expect("detached");

    let last_output = || {
        let time = listed()["last_output"].as_str().unwrap().to_owned();
        Cmd::new("date")
            .args(["+%s", "-d", &time])
            .run()
            .ok()
            .parse::<u64>()
            .unwrap()
    };
    let before = last_output();
    sandbox.send("sleep 3; echo later");
    eventually("the time moves on", || last_output() >= before + 2);
    sandbox.send("exit");
    expect("exited");
}

#[test(any_engine)]
fn start_needs_a_detachable_profile() {
    let gateway = Setup::sandboxed(test_image()).start();
    assert_holds(
        &gateway.client.control("start dev").arq_failure(),
        "detachable",
    );
    assert!(gateway.instance().is_empty());
}
