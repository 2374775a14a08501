//! A Pod's guest that dies or freezes under open sessions, on each kind of link.

use arq_tests::eventually;

use super::rigged::Rigged;

fn assert_outlived(signal: &str, cure: Option<&str>) {
    for kind in ["tls", "exec"] {
        let sandbox = Rigged::new(kind);
        let ssh = &sandbox.ssh;
        ssh.run("echo kept >/workspace/file").ok();
        let inspected = ssh.control(&format!("inspect {} --json", sandbox.name));
        assert_eq!(inspected.json()["link"]["kind"], kind);
        eventually("the Pod's status names its container", || {
            sandbox.pod().unwrap()["status"]["phase"] == "Running"
        });
        let sessions = [ssh.clone(), ssh.tty()].map(|ssh| ssh.exec("echo up; cat").spawn());
        sessions.iter().for_each(|session| session.expect("up"));

        sandbox.signal(signal);
        for mut session in sessions {
            let output = session.wait().exits(125);
            assert!(output.stderr.contains("arq: "), "{output:?}");
        }
        cure.into_iter().for_each(|cure| sandbox.signal(cure));
        eventually("the sandbox serves its files again", || {
            ssh.run("cat /workspace/file").text() == "kept"
        });
    }
}

#[test(kubernetes, own_node)]
fn a_killed_guest_is_outlived() {
    assert_outlived("SIGKILL", None);
}

#[test(kubernetes, own_node)]
fn a_frozen_guest_is_outlived() {
    assert_outlived("SIGSTOP", Some("SIGCONT"));
}
