//! Taking a key or a user away ends their open connections, and nobody else's.

use arq_tests::{Key, Setup, assert_holds, eventually};

#[test(no_engine)]
fn withdrawn_keys_and_removed_users_lose_their_connections() {
    let [unlisted, revoked, removed] = [(); 3].map(|()| Key::ed25519());
    let setup = Setup::standalone()
        .user(
            "bob",
            &format!("{}\n{}\n", unlisted.public(), revoked.public()),
        )
        .user("carol", &removed.public());
    setup.dir.write("revoked", "");
    let gateway = setup.set("", "revoked_keys = 'revoked'").start();
    let mut ending =
        [&unlisted, &revoked, &removed].map(|key| gateway.client.key(key).stay_connected());
    let mut bystander = gateway.client.stay_connected();

    gateway.authorize("bob", revoked.public());
    gateway.setup.dir.write("revoked", revoked.public());
    let mut gateway = gateway.reconfigure(|setup| setup.without("users.carol"));
    for connection in &mut ending {
        assert_holds(&connection.wait().exits(255).stderr, "has been removed");
    }

    // A revocation list that cannot be read bars new logins, and is no reason to end old ones.
    gateway.setup.dir.write("revoked", "torn");
    eventually("the damage is seen", || {
        gateway.log().contains("nobody can log in")
    });
    std::thread::sleep(std::time::Duration::from_secs(3));
    gateway.terminate();
    assert_holds(&bystander.wait().stderr, "shutting down");
}

#[test(no_engine)]
fn damage_elsewhere_does_not_shield_a_withdrawn_key() {
    let [unlisted, revoked] = [(); 2].map(|()| Key::ed25519());
    let setup = Setup::standalone()
        .user("bob", &unlisted.public())
        .user("carol", &revoked.public());
    setup.dir.write("revoked", "");
    let mut gateway = setup.set("", "revoked_keys = 'revoked'").start();
    let mut ending = [&unlisted, &revoked].map(|key| gateway.client.key(key).stay_connected());
    let mut bystander = gateway.client.stay_connected();

    let dir = &gateway.setup.dir;
    dir.remove("keys/alice");
    std::fs::create_dir(dir.path("keys/alice")).unwrap();
    gateway.authorize("bob", "");
    dir.write("revoked", format!("torn\n{}\n", revoked.public()));
    for connection in &mut ending {
        assert_holds(&connection.wait().exits(255).stderr, "has been removed");
    }
    gateway.terminate();
    assert_holds(&bystander.wait().stderr, "shutting down");
}
