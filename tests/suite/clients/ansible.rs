//! Ansible, through its `ssh` connection plugin.

use arq_tests::{Client, noise};

use super::{Account, assert_file_holds, source};

on_sshd_and_guest!(playbook_copies_runs_and_fetches);

fn playbook_copies_runs_and_fetches(ssh: &Client) {
    let (account, data) = (Account::of(ssh), noise(200_000));
    account.home.write("sent", &data);
    let flags = ssh.with(&["-C", "-o", "ControlMaster=auto", "-o", "ControlPersist=5s"]);
    let (here, there) = (account.home.root().display(), ssh.remote_dir());
    account
        .program("ansible-playbook")
        .env("LC_ALL", "C.UTF-8")
        .env("ANSIBLE_CONFIG", account.home.write("ansible.cfg", ""))
        .env("ANSIBLE_SSH_ARGS", &flags.command_line()["ssh ".len()..])
        // By default it falls back to scp and then to `dd`, which would hide a fault in SFTP.
        .env("ANSIBLE_SSH_TRANSFER_METHOD", "sftp")
        .args(["--inventory", &format!("{},", Client::HOST)])
        .args(["--extra-vars", &format!("here={here} there={there}")])
        .arg(source("playbook.yml"))
        .run()
        .ok();
    assert_file_holds(&account.home.path("back"), &data);
}
