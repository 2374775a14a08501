//! What the guest's children get from the container and the profile.

use arq_tests::sftp::{self, Request, Sftp, Status, open};
use arq_tests::{Client, Scratch, Setup, assert_holds, eventually, noise};

use super::{container_with, setup};

#[test(docker)]
fn containers_environment_is_kept_under_the_profiles() {
    let container = container_with(&[
        "-eKEPT=a b",
        "-eREPLACED=old",
        "-ePATH=/opt/x:/usr/bin:/bin",
    ]);
    let setup = Setup::guest_in(&container).set("profiles.dev", "env = { REPLACED = 'new' }");
    let gateway = setup.start();
    let values = gateway.client.run("printenv KEPT REPLACED PATH").ok();
    assert_eq!(values, "a b\nnew\n/opt/x:/usr/bin:/bin");
}

#[test(docker)]
fn orphans_are_reaped_where_the_container_has_no_init() {
    let container = container_with(&["--init=false"]);
    let gateway = Setup::guest_in(&container).start();
    let orphan = gateway
        .client
        .run("setsid sleep 600 &>/dev/null </dev/null & echo $!")
        .ok();
    gateway.client.run(&format!("kill {orphan}")).ok();
    eventually("no zombie is left", || {
        !gateway
            .client
            .run("ps -e -o stat=,pid=")
            .ok()
            .lines()
            .any(|line| line.starts_with('Z') || line.split_whitespace().nth(1) == Some(&orphan))
    });
}

#[test(docker)]
fn standard_signals_that_sshd_withholds_are_delivered() {
    let names = ["ABRT", "ALRM", "FPE", "ILL", "PIPE", "SEGV"];
    let traps = names
        .map(|name| format!("trap 'echo {name}' {name}; "))
        .concat();
    let command = format!("ulimit -c 0; {traps} echo ready; while :; do sleep 0.1; done");
    let gateway = setup().start();
    let client = gateway.client.scripted(&["signal", &command, "pipes"]);
    let output = client.args(names).arg("KILL").run().ok();
    assert_eq!(output, format!("ready\n{}\nKILL", names.join("\n")));
}

#[test(docker)]
fn commands_and_sftp_start_in_the_workdir() {
    let gateway = setup()
        .set("profiles.dev", "workdir = '/usr/share'")
        .start();
    assert_eq!(gateway.client.run("pwd").ok(), "/usr/share");
    let here = Sftp::start(&gateway.client).ask(Request::on(sftp::REALPATH, "."));
    assert_eq!(here.into_name(), b"/usr/share");
}

#[test(docker)]
fn missing_workdir_is_explained() {
    let gateway = setup()
        .set("profiles.dev", "workdir = '/not/there'")
        .start();
    assert_holds(&gateway.client.run("echo ran").arq_failure(), "/not/there");
}

#[test(docker)]
fn blocked_sftp_request_holds_up_no_other_channel() {
    let gateway = setup().start();
    let (ssh, fifo) = (&gateway.client, gateway.client.remote_dir() + "/fifo");
    ssh.run(&format!("mkfifo {fifo}")).ok();
    let mut sftp = Sftp::start(ssh);
    sftp.send(Request::on(sftp::OPEN, &fifo).u32(open::READ).u32(0));
    ssh.run(&format!(": >{fifo}")).ok();
    sftp.receive().into_handle();
}

#[test(docker)]
fn full_disk_is_an_error_to_every_sftp_client() {
    let container = container_with(&["--tmpfs", "/small:size=1m"]);
    let (gateway, dir) = (Setup::guest_in(&container).start(), Scratch::default());
    let ssh = &gateway.client;
    // Only the last write is short, so no later one fails in its place.
    let big = dir.write("big", noise((1 << 20) + 1));
    let there = format!("{}:/small/file", Client::HOST);
    ssh.program("scp").args(["-s", &big, &there]).run().exits(1);
    let batch = ssh.program("sftp").args(["-b", "-", Client::HOST]);
    batch.feed(format!("put {big} /small/file\n")).exits(1);

    let mut sftp = Sftp::start(ssh);
    let from = sftp.open("/bin/bash", open::READ);
    let to = sftp.open("/small/file", open::WRITE | open::TRUNCATE);
    let copy = Request::extended("copy-data")
        .string(from)
        .u64(0)
        .u64((1 << 20) + 1);
    assert_eq!(sftp.status(copy.string(to).u64(0)), Status::Failure);
}
