//! A reload that meets the config in the middle of being saved.

use arq_tests::assert_holds;

use super::setup;

#[test(docker)]
fn empty_config_is_refused_and_cuts_nobody_off() {
    let gateway = setup().start();
    let mut session = gateway.client.exec("cat").spawn();
    session.send("before");
    session.expect("before");
    gateway.setup.dir.write("gateway.toml", "");
    assert!(!gateway.hang_up());
    assert_holds(&gateway.log(), "it has no users");
    assert_eq!(gateway.client.run("echo in").ok(), "in");
    session.send("after");
    session.expect("after");
}
