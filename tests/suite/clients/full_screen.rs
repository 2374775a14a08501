//! vim and tmux in a terminal, on each transport.

use std::sync::LazyLock;

use arq_tests::{Client, Container, Terminal, eventually};

use super::start_container;

/// Makes the tests `CLAIM::direct` and `CLAIM::guest` from each `fn CLAIM(&Client)`.
macro_rules! on_both_transports {
    ($($claim:ident),+ $(,)?) => {$(
        mod $claim {
            #[test(docker)]
            fn direct() {
                super::$claim(&arq_tests::Setup::on(&super::CONTAINER).start().client);
            }

            #[test(docker)]
            fn guest() {
                super::$claim(&arq_tests::Setup::guest_in(&super::CONTAINER).start().client);
            }
        }
    )+};
}

on_both_transports!(
    vim_completes_with_ctrl_p_and_saves,
    tmux_follows_a_resize_and_survives_a_lost_connection,
);

static CONTAINER: LazyLock<Container> = LazyLock::new(|| start_container(&[]));

fn vim_completes_with_ctrl_p_and_saves(ssh: &Client) {
    let file = format!("{}/file", ssh.remote_dir());
    ssh.run(&format!("echo sandbox >{file}")).ok();
    let vim = ssh.tty().exec(&format!("vim.tiny -N -u NONE {file}"));
    let mut vim = vim.env("TERM", "xterm").spawn();
    vim.expect("sandbox");
    vim.send("osa\x10");
    vim.expect("The only match");
    vim.send("\x1b:wq\r");
    vim.wait().ok();
    assert_eq!(ssh.run(&format!("cat {file}")).ok(), "sandbox\nsandbox");
}

fn tmux_follows_a_resize_and_survives_a_lost_connection(ssh: &Client) {
    let tmux = format!("tmux -S {}/socket", ssh.remote_dir());
    let in_terminal = |command: &str| {
        let ssh = ssh.tty().exec(&format!("{tmux} {command}"));
        ssh.env("TERM", "xterm")
    };
    let client_sizes = || {
        let list = "list-clients -F '#{client_height} #{client_width}'";
        ssh.run(&format!("{tmux} {list}")).ok()
    };

    let terminal = Terminal::run(in_terminal("new 'echo still-$((6*7)); cat'"), 31, 101);
    terminal.process.expect("still-42");
    assert_eq!(client_sizes(), "31 101");
    terminal.resize(40, 120);
    eventually("tmux has the new size", || client_sizes() == "40 120");
    drop(terminal);
    eventually("tmux has no client", || client_sizes().is_empty());

    let mut again = in_terminal("attach").spawn();
    again.expect("still-42");
    again.send("\x02d");
    again.expect("detached");
    again.wait().ok();
}
