//! What a client is shown when it attaches, and what the program is told while nobody is there.

use arq_tests::{Tmux, assert_holds, eventually_same};

use super::{PROMPT, Sandbox, setup};

const NO_MODES: &str = "alternate=0 mouse=0 drag=0 motion=0 sgr=0 arrows=0 keypad=0 cursor=1";
const ALL_MODES: &str = "alternate=1 mouse=1 drag=0 motion=1 sgr=1 arrows=1 keypad=1 cursor=0";

/// Leaves the modes on while it waits for a line.
const SET_MODES: &str = r"printf '\e[?1049h\e[?1003h\e[?1006h\e[?1h\e=\e[?25l'; read";

#[test(any_engine)]
fn bytes_pass_untouched_to_the_first_client_and_to_a_later_one() {
    let sandbox = Sandbox::new();
    let clients = [sandbox.attach(24, 80), sandbox.attach(24, 80)];
    assert!(clients[0].process.printed().starts_with("args:"));
    clients[0].press("printf '\\e]8;;x:y\\e\\\\é\\e[4:3m\\e_odd\\e\\\\\\e[0;0;0m\\e[?7727h.'\r");
    for client in &clients {
        client
            .process
            .expect("\x1b]8;;x:y\x1b\\é\x1b[4:3m\x1b_odd\x1b\\\x1b[0;0;0m\x1b[?7727h.");
    }
}

#[test(any_engine)]
fn a_later_client_gets_recent_scrollback_colours_and_the_cursor() {
    let sandbox = Sandbox::new();
    let first = sandbox.window(24, 80);
    first.expect(PROMPT);
    sandbox
        .send(r"seq -f line-%g. 1500; printf '\e[1;31mred\e[0m \e[38;2;1;2;3m日本語\e[0m plain\n'");
    first.expect("日本語 plain\nready>");
    first.press("half typed");
    first.press("Left");
    first.expect("half typed");

    let second = sandbox.window(24, 80);
    eventually_same(|| (second.state(), first.state()));
    assert_eq!(second.styled_screen(), first.styled_screen());
    let history = second.history();
    let lines: Vec<_> = history.lines().map(str::trim_end).collect();
    let recent: Vec<_> = (600..=1500).map(|n| format!("line-{n}.")).collect();
    assert!(
        lines.windows(recent.len()).any(|run| run == recent),
        "{history}"
    );
    assert!(!history.contains("line-400."));
    assert_eq!(history.matches("line-1490.").count(), 1);
}

#[test(any_engine)]
fn the_agents_modes_are_replayed_and_queries_are_not() {
    let sandbox = Sandbox::new();
    let first = sandbox.attach(24, 80);
    let modes = [
        "[?1049h", "[?1003h", "[?1006h", "[?1004h", "[?2004h", "[?2031h", "[>4;2m",
    ];
    let queries = [
        "[6n",
        "[5n",
        "[c",
        "[>c",
        "[?u",
        "[>q",
        "]11;?\x07",
        "[?2026$p",
    ];
    let bytes: String = (modes.iter().chain(&queries))
        .map(|code| format!("\x1b{code}"))
        .collect();
    let bytes = format!("{bytes}\x1b[>5u\x1b]0;the title\x07{PROMPT} drawn");
    sandbox.ssh.exec("cat >/tmp/bytes").feed(&bytes).ok();
    first.press("cat /tmp/bytes; read\r");
    first.process.expect(&bytes);
    drop(first);

    let second = sandbox.attach(24, 80);
    second.press("typed");
    second.process.expect("typed");
    let painted = second.process.printed();
    for mode in modes {
        assert_holds(&painted, &format!("\x1b{mode}"));
    }
    assert!(
        painted.contains("\x1b[>5u") || painted.contains("\x1b[=5"),
        "{painted:?}"
    );
    assert_holds(&painted, ";the title");
    for query in queries {
        assert!(
            !painted.contains(&format!("\x1b{query}")),
            "{query:?} in {painted:?}"
        );
    }
}

#[test(any_engine)]
fn queries_are_answered_only_while_nobody_is_attached() {
    let sandbox = Sandbox::started();
    let ask = r#"stty -echo
        ask() { printf "$1"; read -rd "$2" answer; all="$all ${answer#?}$2"; }
        ask '\e[5;9H\e[6n' R; ask '\e[5n' n; ask '\e[c' c; ask '\e[>c' c
        stty echo; echo "answers:$all""#;
    sandbox.ssh.exec("cat >/tmp/ask").feed(ask).ok();
    sandbox.send("bash /tmp/ask");
    sandbox.expect("answers: [5;9R [0n [?");
    assert_holds(&sandbox.peek(), "c [>");

    let client = sandbox.attach(24, 80);
    client.press("printf '\\e[6n'; read -rd R answer; echo \"got-${answer#?}\"\r");
    client.process.expect("\x1b[6n");
    client.press("\x1b[77;88R");
    client.process.expect("got-[77;88");
}

#[test(any_engine)]
fn a_flood_with_no_viewer_neither_blocks_nor_fills_memory() {
    let sandbox = Sandbox::started();
    sandbox.send(
        "yes $(seq -s, 35) | head -c 24M; printf '\\e]0;'; head -c 40M /dev/zero | tr '\\0' x; \
         printf '\\a\\n'; echo done-$((6 * 7))",
    );
    sandbox.expect("done-42");
    let peak = sandbox
        .ssh
        .run("awk '/VmHWM/ { print $2 }' /proc/1/status")
        .ok();
    assert!(
        peak.parse::<u32>().unwrap() < 24 * 1024,
        "the guest held {peak} KiB"
    );
}

#[track_caller]
fn window_with_modes(sandbox: &Sandbox) -> Tmux {
    let window = sandbox.window(24, 80);
    window.expect(PROMPT);
    sandbox.send(&format!("{SET_MODES}; exit 3"));
    eventually_same(|| (window.modes(), ALL_MODES.into()));
    window
}

#[test(any_engine)]
fn modes_are_reset_whenever_the_gateway_ends_a_view() {
    let mut gateway = setup().start();
    let sandbox = Sandbox::on(&gateway, "dev");
    let assert_reset = |window: &Tmux, why: &str| {
        window.expect("[exit ");
        assert_eq!(window.modes(), NO_MODES, "after {why}");
    };

    let window = window_with_modes(&sandbox);
    let watcher = Tmux::ssh(&sandbox.ssh.login("arq"), "watch dev", 24, 80);
    eventually_same(|| (watcher.modes()[..11].into(), "alternate=1".into()));
    watcher.press("q");
    assert_reset(&watcher, "the end of a watch");
    window.press("Enter");
    assert_reset(&window, "an exit");

    let window = window_with_modes(&sandbox);
    gateway.instance().kill("dev");
    assert_reset(&window, "a lost link");

    let window = window_with_modes(&sandbox);
    gateway.terminate();
    assert_reset(&window, "SIGTERM");
}
