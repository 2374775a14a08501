//! The main terminal's program when its sandbox runs out of memory.

use arq_tests::{Client, Cmd, Gateway, Terminal, assert_holds};

use super::{PROMPT, Sandbox, setup};

/// Holds more memory than any of its children, which together want more than the sandbox has.
const AGENT: &str = r#"
import subprocess, sys
own = b"x" * (60 << 20)
child = "import time; time.sleep(1); own = b'x' * (25 << 20); time.sleep(4)"
children = [subprocess.Popen([sys.executable, "-S", "-c", child]) for _ in range(8)]
print("killed:", -9 in [child.wait() for child in children], "and alive")
"#;
const HOG: &str = "python3 -c 'b\"x\" * (256 << 20)'";
const NOTICE: &str = "out of memory";

fn small_sandbox() -> (Gateway, Sandbox) {
    let gateway = setup().set("profiles.dev", "memory = '192m'").start();
    let sandbox = Sandbox::on(&gateway, "dev");
    (gateway, sandbox)
}

#[test(docker)]
fn agent_outlives_its_smaller_children_even_when_a_shell_started_it() {
    let (_gateway, sandbox) = small_sandbox();
    sandbox.ssh.exec("cat >agent.py").feed(AGENT).ok();
    let terminal = sandbox.attach(24, 80);
    terminal.press("python3 -S agent.py; echo status $?.\r");
    terminal.process.expect("status 0.");
    assert_holds(&terminal.process.printed(), "killed: True and alive");

    terminal.press("exec python3 -S agent.py\r");
    let mut process = terminal.process;
    let printed = process.wait().ok();
    assert_eq!(
        printed.matches("killed: True and alive").count(),
        2,
        "{printed}"
    );
}

#[test(docker)]
fn client_is_told_at_once_when_a_child_is_killed() {
    let (_gateway, sandbox) = small_sandbox();
    let terminal = sandbox.attach(24, 80);
    terminal.press(&format!("{HOG}; sleep 600\r"));
    terminal.process.expect_stderr(NOTICE);
    sandbox.expect_terminal("attached");
}

#[test(docker)]
fn client_of_a_full_screen_program_is_told_once_its_screen_is_back() {
    let (_gateway, sandbox) = small_sandbox();
    // One stream, to see what came first.
    let ssh = format!(
        "exec {} {} 2>&1",
        sandbox.ssh.tty().command_line(),
        Client::HOST
    );
    let terminal = Terminal::run(Cmd::new("sh").args(["-c", &ssh]), 24, 80);
    terminal.process.expect(PROMPT);
    terminal.press(&format!("printf '\\e[?1049h'; {HOG}; sleep 2; exit 3\r"));
    let mut process = terminal.process;
    let printed = process.wait().exits(3).text();
    let (before, after) = printed.rsplit_once("\x1b[?1049l").unwrap();
    assert!(!before.contains(NOTICE), "{printed:?}");
    assert_eq!(after.matches(NOTICE).count(), 1, "{printed:?}");
}

#[test(docker)]
fn kill_is_shown_to_those_who_come_later_and_only_for_that_program() {
    let (_gateway, sandbox) = small_sandbox();
    sandbox.control("start", "").ok();
    sandbox.expect(PROMPT);
    assert_eq!(sandbox.inspect()["out_of_memory"], false);
    sandbox.send(&format!("exec {HOG}"));
    sandbox.expect_terminal("exited");
    assert_eq!(sandbox.inspect()["out_of_memory"], true);
    assert_holds(&sandbox.control("peek", "").stderr, "memory");
    assert_holds(&sandbox.control("log", "").ok(), "memory");

    let terminal = sandbox.attach(24, 80);
    terminal.process.expect_stderr("ran out of memory");
    assert_eq!(sandbox.inspect()["out_of_memory"], false);
}
