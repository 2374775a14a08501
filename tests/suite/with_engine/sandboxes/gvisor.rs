//! What is particular to gVisor, on an engine whose `runsc-bare` lacks the arguments of its `runsc`.

use arq_tests::assert_holds;

use super::setup;

#[test(docker, gvisor)]
fn the_link_is_an_exec_and_says_why() {
    let gateway = setup(&["runtime = 'runsc'"]).start();
    assert_holds(&gateway.client.run("dmesg").ok(), "gVisor");
    let link = &gateway.client.control("inspect dev --json").json()["link"];
    assert_eq!(link["kind"], "exec");
    assert_eq!(link["reason"], "its runtime has a kernel of its own");
}

#[test(docker, gvisor)]
fn check_names_each_missing_argument() {
    let check = |runtime: &str| {
        let setup = setup(&[&format!("runtime = '{runtime}'"), "read_only = false"]);
        let output = setup.command("check").run();
        assert!(setup.instance().is_empty());
        output
    };
    assert!(!check("runsc").ok().contains("runtimeArgs"));
    let report = check("runsc-bare").exits(1).text();
    assert_holds(&report, "--network=none");
    assert_holds(&report, "--overlay2=none");
}

#[test(docker, gvisor)]
fn a_limit_that_ends_the_sandbox_is_named_and_loses_no_file() {
    let gateway = setup(&["runtime = 'runsc'", "memory = '256m'", "pids = 200"]).start();
    let ssh = &gateway.client;
    ssh.run("echo kept >file").ok();
    for (command, limit) in [
        ("python3 -c 'b\"x\" * (1 << 30)'", "`memory`"),
        ("for i in $(seq 400); do sleep 60 & done; wait", "`pids`"),
    ] {
        assert_holds(&ssh.run(command).exits(125).stderr, limit);
        assert_eq!(ssh.run("cat file").ok(), "kept");
    }
}
