//! What happens to processes when their channel or connection ends.

use arq_tests::{Client, Signal, eventually};

on_every_target!(
    lost_connection_hangs_up_a_terminal,
    closed_channel_hangs_up_a_terminal,
    lost_connection_hangs_up_a_shells_job,
    lost_connection_ends_stdin,
    a_search_for_processes_does_not_find_its_own_session,
    logout_does_not_wait_for_background_jobs,
    nohup_daemon_survives_its_command,
    nohup_daemon_survives_a_hang_up,
    background_writer_holds_the_output_open,
);

fn assert_killing_the_client_hangs_up(observer: &Client, ssh: &Client) {
    let sleep = ssh.marked_sleep();
    let session = ssh.tty().exec(&format!("{sleep}; exit")).spawn();
    eventually("the command runs", || observer.is_running(&sleep));
    session.signal(Signal::KILL);
    eventually("the command is hung up", || !observer.is_running(&sleep));
}

fn lost_connection_hangs_up_a_terminal(ssh: &Client) {
    assert_killing_the_client_hangs_up(ssh, ssh);
}

fn closed_channel_hangs_up_a_terminal(ssh: &Client) {
    assert_killing_the_client_hangs_up(ssh, &ssh.share().client);
}

fn lost_connection_hangs_up_a_shells_job(ssh: &Client) {
    let sleep = ssh.marked_sleep();
    let mut shell = ssh.tty().shell().spawn();
    shell.send(format!("{sleep}\n"));
    eventually("the job runs", || ssh.is_running(&sleep));
    shell.signal(Signal::KILL);
    eventually("the job is hung up", || !ssh.is_running(&sleep));
}

fn lost_connection_ends_stdin(ssh: &Client) {
    let dir = ssh.remote_dir();
    let reader = format!("tee {dir}/input");
    let mut session = ssh.exec(&reader).spawn();
    session.send("reading");
    session.expect("reading");
    session.signal(Signal::KILL);
    eventually("the reader ends", || !ssh.is_running(&reader));
}

fn logout_does_not_wait_for_background_jobs(ssh: &Client) {
    ssh.tty()
        .shell()
        .feed(format!("{} &\nexit 21\n", ssh.marked_sleep()))
        .exits(21);
}

fn nohup_daemon_survives_its_command(ssh: &Client) {
    let dir = ssh.remote_dir();
    ssh.run(&format!(
        "nohup sh -c 'sleep 3; touch {dir}/lived' </dev/null &>/dev/null &"
    ))
    .ok();
    eventually("the daemon writes", || {
        ssh.run(&format!("ls {dir}")).ok() == "lived"
    });
}

fn nohup_daemon_survives_a_hang_up(ssh: &Client) {
    let dir = ssh.remote_dir();
    let sleep = ssh.marked_sleep();
    let daemon = "touch up; until [ -e go ]; do sleep 0.2; done; sleep 2; touch lived";
    let command =
        format!("cd {dir}; nohup sh -c '{daemon}' </dev/null &>/dev/null & {sleep}; exit");
    let session = ssh.tty().exec(&command).spawn();
    let exists = |name| ssh.run(&format!("test -e {dir}/{name}")).code == Some(0);
    eventually("both run", || exists("up") && ssh.is_running(&sleep));
    session.signal(Signal::KILL);
    eventually("the terminal is hung up", || !ssh.is_running(&sleep));
    ssh.run(&format!("touch {dir}/go")).ok();
    eventually("the daemon writes", || exists("lived"));
}

fn background_writer_holds_the_output_open(ssh: &Client) {
    assert_eq!(
        ssh.run("{ sleep 6; echo child; } & echo parent").ok(),
        "parent\nchild"
    );
}

fn a_search_for_processes_does_not_find_its_own_session(ssh: &Client) {
    let search = format!("pgrep -f '{}'", ssh.marked_sleep());
    assert_eq!(ssh.run(&search).code, Some(1));
    assert_eq!(ssh.tty().run(&search).code, Some(1));
}
