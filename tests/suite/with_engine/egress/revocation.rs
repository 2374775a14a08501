//! Open streams end when the right that they rest on is taken away, and no others do.

use std::os::unix::net::UnixListener;
use std::{io, thread};

use arq_tests::{Client, Key, Process, Scratch, Setup};

use super::credentials::credential;
use super::{ACCEPTED, EGRESS, Outside, UPGRADE, assert_echoes, dial, reaches, tunnel};

/// Each of these credentials has the operator's secret, in a file of its name.
fn with_credentials(names: &[&str]) -> Setup {
    let outside = Outside::shared();
    let upstream = format!("http://{}", outside.address);
    let mut setup = outside.setup(&[]);
    for name in names {
        setup.dir.write(name, "the-operators");
        setup = credential(
            setup,
            name,
            &upstream,
            &[&format!("secret_file = '{name}'")],
        );
    }
    setup
}

#[track_caller]
fn websocket(ssh: &Client, name: &str) -> Process {
    let upgrade =
        format!("GET /{name}/v1/messages/socket HTTP/1.1\r\nHost: localhost\r\n{UPGRADE}");
    let socket = dial(ssh, &upgrade);
    socket.expect(ACCEPTED);
    socket
}

#[test(any_engine)]
fn removing_or_replacing_a_secret_ends_its_streams() {
    let key = Key::ed25519();
    let gateway = with_credentials(&["api"])
        .user("bob", &key.public())
        .start();
    let alice = &gateway.client;
    let bob = &gateway.client.key(&key);
    let set = |ssh: &Client, secret| ssh.login("arq").exec("secret set api").feed(secret).ok();
    let mut on_the_operators = websocket(alice, "api");
    set(bob, "bobs");
    let mut bobs = websocket(bob, "api");

    set(alice, "first");
    let mut first = websocket(alice, "api");
    set(alice, "second");
    first.wait();

    let mut events = alice
        .exec("curl -fsSN 127.0.0.1:3128/api/v1/messages/events")
        .spawn();
    events.expect("data: first");
    let mut second = websocket(alice, "api");
    alice.control("secret rm api").ok();
    second.wait();
    // curl's status for a reset, which no client can take for the end of the answer.
    events.wait().exits(56);
    assert_echoes(&mut bobs);
    assert_echoes(&mut on_the_operators);
}

#[test(any_engine)]
fn removing_or_narrowing_a_credential_or_deleting_its_secret_file_ends_its_streams() {
    let names = ["removed", "narrowed", "deleted", "rotated"];
    let gateway = with_credentials(&names).start();
    let [mut removed, mut narrowed, mut deleted, mut rotated] =
        names.map(|name| websocket(&gateway.client, name));
    let gateway = gateway.reconfigure(|setup| {
        setup
            .without("profiles.dev.credentials.removed")
            .set("profiles.dev.credentials.narrowed", "methods = ['POST']")
    });
    removed.wait();
    narrowed.wait();
    assert_echoes(&mut deleted);

    gateway.setup.dir.write("rotated", "the-next");
    gateway.setup.dir.remove("deleted");
    deleted.wait();
    assert_echoes(&mut rotated);
}

#[test(any_engine)]
fn removing_a_door_ends_its_connections() {
    let host = Scratch::default();
    let to = host.path("echo.sock");
    let listener = UnixListener::bind(&to).unwrap();
    thread::spawn(move || {
        for caller in listener.incoming().flatten() {
            thread::spawn(move || io::copy(&mut &caller, &mut &caller));
        }
    });
    let door = |name| format!("{{ path = '/tmp/{name}.sock', to = '{to}' }}");
    let both = format!("doors = [{}, {}]", door("kept"), door("removed"));
    let gateway = with_credentials(&[]).set("profiles.dev", &both).start();
    let [mut kept, mut removed] = ["kept", "removed"].map(|name| {
        let socat = format!("socat -t0.1 - UNIX-CONNECT:/tmp/{name}.sock");
        let mut connection = gateway.client.exec(&socat).spawn();
        assert_echoes(&mut connection);
        connection
    });
    let one = format!("doors = [{}]", door("kept"));
    let _gateway = gateway.reconfigure(|setup| setup.set("profiles.dev", &one));
    removed.wait();
    assert_echoes(&mut kept);
}

#[test(any_engine)]
fn removing_a_line_of_the_allow_file_ends_its_tunnels_with_no_reload() {
    let setup = Outside::shared().setup(&[]);
    setup.dir.write("allow.txt", "one.test:80\ntwo.test:80\n");
    let gateway = setup.set(EGRESS, "allow_file = 'allow.txt'").start();
    let [mut one, mut two] = ["one.test", "two.test"].map(|host| tunnel(&gateway.client, host));
    gateway.setup.dir.write("allow.txt", "two.test:80\n");
    one.wait();
    assert_echoes(&mut two);
}

#[test(any_engine)]
fn turning_approvals_off_ends_the_owners_grants_and_not_an_admins() {
    let key = Key::ed25519();
    let gateway = with_credentials(&[])
        .set(EGRESS, "approvals = true")
        .user("root", &key.public())
        .set("users.root", "admin = true")
        .start();
    gateway.client.run("true").ok();
    gateway.client.control("allow dev one.test:80").ok();
    let admin = gateway.client.key(&key);
    admin.control("allow alice/dev two.test:80").ok();
    let [mut one, mut two] = ["one.test", "two.test"].map(|host| tunnel(&gateway.client, host));
    let gateway = gateway.reconfigure(|setup| setup.set(EGRESS, "approvals = false"));
    one.wait();
    assert!(!reaches(&gateway.client, "one.test"));
    assert_echoes(&mut two);
}
