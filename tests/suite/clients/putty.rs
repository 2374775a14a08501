//! PuTTY's `plink` and `psftp`, which wait for an answer to every request.

use arq_tests::{Client, Cmd, assert_holds, noise};

use super::{Account, assert_file_holds};

on_sshd_and_guest!(
    plink_keeps_streams_and_status_apart,
    plink_opens_a_shell_in_a_terminal,
    plink_reaches_the_sandboxs_loopback,
    psftp_copies_renames_and_lists,
);

fn putty(account: &Account, program: &str, flags: &[&str]) -> Cmd {
    let convert = [&account.key, "-o", "key.ppk"];
    account.program("puttygen").args(convert).run().ok();
    account
        .program(program)
        .args(["-batch", "-noagent", "-i", "key.ppk", "-P", &account.port])
        .args(["-hostkey", &account.host_key])
        .args(flags)
        .arg(account.destination())
}

fn plink_keeps_streams_and_status_apart(ssh: &Client) {
    let (account, data) = (Account::of(ssh), noise(3 << 20));
    let plink = putty(&account, "plink", &[]).arg("cat; echo problem >&2; exit 7");
    let output = plink.feed(&data).exits(7);
    assert!(output.stdout == data, "{output:?}");
    assert_eq!(output.stderr, "problem\n");
}

fn plink_opens_a_shell_in_a_terminal(ssh: &Client) {
    let account = Account::of(ssh);
    let mut plink = putty(&account, "plink", &["-t", "-no-antispoof"]).spawn();
    plink.send("tty; exit 3\n");
    assert_holds(&plink.wait().exits(3).text(), "/dev/pts/");
}

fn plink_reaches_the_sandboxs_loopback(ssh: &Client) {
    let (account, (_server, port)) = (Account::of(ssh), ssh.serve_tcp());
    let plink = putty(&account, "plink", &["-nc", &format!("localhost:{port}")]);
    assert_eq!(plink.feed("hello\n").ok(), "HELLO");
}

fn psftp_copies_renames_and_lists(ssh: &Client) {
    let (account, data) = (Account::of(ssh), noise(1 << 20));
    account.home.write("sent", &data);
    let batch = format!(
        "cd {}\nmkdir folder\nput sent\nmv sent folder/moved\nchmod 640 folder/moved\n\
         ls folder\nget folder/moved back\nrm folder/moved\nrmdir folder\n",
        ssh.remote_dir()
    );
    let batch = account.home.write("batch", batch);
    let output = putty(&account, "psftp", &["-b", &batch]).run().ok();
    assert_holds(&output, "-rw-r-----");
    assert_holds(&output, "folder: OK");
    assert_file_holds(&account.home.path("back"), &data);
}
