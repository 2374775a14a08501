//! Skeletons and shared homes.

use arq_tests::{Key, assert_holds};

use super::{setup, when_unused};

#[test(any_engine)]
fn skeleton_fills_only_a_new_home_with_files_that_are_the_users() {
    let setup = setup(&["skeleton = 'skeleton'"]);
    setup.dir.write("skeleton/.config/tool/settings", "first");
    let gateway = setup.start();
    let (ssh, file) = (&gateway.client, "~/.config/tool/settings");
    assert_eq!(
        ssh.run(&format!("cat {file}; find ~ ! -user dev")).ok(),
        "first"
    );
    ssh.run(&format!("echo mine >{file}")).ok();
    when_unused(ssh, "stop", "dev");

    gateway
        .setup
        .dir
        .write("skeleton/.config/tool/settings", "second");
    let gateway = gateway.reconfigure(|setup| setup.set("profiles.dev", "read_only = false"));
    let ssh = &gateway.client;
    assert_eq!(ssh.run(&format!("cat {file}")).ok(), "mine");
    assert_eq!(
        ssh.login("dev.new").run(&format!("cat {file}")).ok(),
        "second"
    );
}

#[test(any_engine)]
fn shared_home_is_one_users_and_goes_only_with_rm_home() {
    let bob = Key::ed25519();
    let gateway = setup(&["home = 'shared'"])
        .user("bob", &bob.public())
        .start();
    let ssh = &gateway.client;
    let homes = |owner| {
        gateway
            .instance()
            .volumes(&["arq.role=shared-home", owner])
            .len()
    };
    ssh.login("dev.a")
        .run("echo token >~/login; touch work")
        .ok();
    assert_eq!(ssh.login("dev.b").run("cat ~/login; ls").ok(), "token");
    ssh.key(&bob).run("test -e ~/login").exits(1);

    when_unused(ssh, "rm", "dev.a");
    assert_holds(&ssh.control("rm --home dev").arq_failure(), "dev.b");
    when_unused(ssh, "rm", "dev.b");
    assert_eq!(ssh.login("dev.c").run("cat ~/login").ok(), "token");
    when_unused(ssh, "rm", "dev.c");
    ssh.control("rm --home dev").ok();
    assert_eq!((homes("arq.owner=alice"), homes("arq.owner=bob")), (0, 1));
}
