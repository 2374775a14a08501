//! vim and top, in tmux, across the death of the client and of the gateway.

use arq_tests::{Gateway, Tmux, assert_holds, eventually, eventually_same};

use super::{PROMPT, Sandbox, setup};

/// Kills the client and the gateway, and finds the same process in a window of 30 by 100.
#[track_caller]
fn come_back(gateway: Gateway, window: &Tmux, program: &str) -> (Gateway, Tmux) {
    let pid = |gateway: &Gateway| gateway.client.run(&format!("pgrep -x {program}")).ok();
    let (before, modes) = (pid(&gateway), window.modes());
    window.kill_client();
    let gateway = gateway.restart();
    let window = Sandbox::on(&gateway, "dev").window(30, 100);
    eventually_same(|| (window.modes(), modes.clone()));
    assert_eq!(pid(&gateway), before);
    (gateway, window)
}

#[test(any_engine)]
fn vim_comes_back_with_its_screen_and_takes_paste_mouse_and_arrows() {
    let gateway = setup().start();
    let sandbox = Sandbox::on(&gateway, "dev");
    sandbox.ssh.run("seq -f 'line %g' 100 >file").ok();
    let first = sandbox.window(24, 80);
    first.expect(PROMPT);
    sandbox.send("TERM=xterm vim.tiny -N -u NONE --cmd 'set mouse=a ttym=sgr ai nu' file");
    first.expect("line 23");
    first.press("5Gwiunsaved ");
    first.press("Escape");
    first.expect("line unsaved 5");
    assert_holds(&first.modes(), "alternate=1 mouse=1");
    assert_holds(&first.modes(), "arrows=1");
    let same_size = sandbox.window(24, 80);
    eventually_same(|| (same_size.state(), first.state()));
    drop(same_size);

    let (gateway, window) = come_back(gateway, &first, "vim.tiny");
    let line = |n| format!("{n:7} line {}{n}", if n == 5 { "unsaved " } else { "" });
    let lines: Vec<_> = (1..=29).map(line).collect();
    eventually_same(|| (window.screen().trim_end().into(), lines.join("\n")));

    window.click(27, 9);
    window.press("Up");
    window.press("Right");
    eventually_same(|| (window.show("#{cursor_y},#{cursor_x}"), "25,9".into()));
    // Vim puts a paste after the cursor. Unbracketed, these would be commands.
    window.paste("dd pasted");
    window.expect("dd pasted");
    window.press(":wq\r");
    window.expect(PROMPT);
    assert_holds(&window.modes(), "alternate=0 mouse=0");
    window.expect("vim.tiny -N");
    let changed = gateway.client.run("sed -n '5p; 26p' file").ok();
    assert_eq!(changed, "line unsaved 5\nlidd pastedne 26");
}

#[test(any_engine)]
fn top_comes_back_at_the_new_size_and_takes_arrows() {
    let gateway = setup().start();
    let sandbox = Sandbox::on(&gateway, "dev");
    let first = sandbox.window(24, 80);
    first.expect(PROMPT);
    sandbox.send("for i in $(seq 40); do sleep 600 & done; TERM=xterm top -d 600");
    first.expect("COMMAND");

    let (gateway, window) = come_back(gateway, &first, "top");
    let sandbox = Sandbox::on(&gateway, "dev");
    eventually("top fills the window", || {
        window
            .screen()
            .lines()
            .nth(29)
            .is_some_and(|row| row.contains("dev"))
    });
    assert!(window.screen().starts_with("top - "));
    eventually_same(|| {
        (
            window.screen().trim_end().into(),
            sandbox.peek().trim_end().into(),
        )
    });

    window.press("C");
    window.expect("y = 1/");
    window.press("Down");
    window.expect("y = 2/");
}
