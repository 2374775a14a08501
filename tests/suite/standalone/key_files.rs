//! How `authorized_keys` files are read.

use arq_tests::Login::{Admitted, Denied};
use arq_tests::{Key, Setup};

#[test(no_engine)]
fn adding_and_removing_a_key_needs_no_restart() {
    let (gateway, new) = (Setup::standalone().start(), Key::ed25519());
    assert_eq!(gateway.client.key(&new).try_login(), Denied);
    assert_eq!(gateway.client.try_login(), Admitted);
    gateway.authorize("alice", new.public());
    assert_eq!(gateway.client.key(&new).try_login(), Admitted);
    assert_eq!(gateway.client.try_login(), Denied);
}

#[test(no_engine)]
fn empty_file_lets_nobody_in() {
    assert_eq!(
        Setup::standalone()
            .user("alice", "")
            .start()
            .client
            .try_login(),
        Denied
    );
}

#[test(no_engine)]
fn missing_file_lets_nobody_in_until_it_appears() {
    let setup = Setup::standalone();
    setup.dir.remove("keys/alice");
    let gateway = setup.start();
    assert_eq!(gateway.client.try_login(), Denied);
    gateway.authorize("alice", gateway.setup.key.public());
    assert_eq!(gateway.client.try_login(), Admitted);
    gateway.setup.dir.remove("keys/alice");
    assert_eq!(gateway.client.try_login(), Denied);
}

#[test(no_engine)]
fn one_users_missing_file_does_not_lock_out_another() {
    let gateway = Setup::standalone().user("aaron", "").start();
    gateway.setup.dir.remove("keys/aaron");
    assert_eq!(gateway.client.try_login(), Admitted);
}

#[test(no_engine)]
fn files_work_as_people_save_them() {
    let gateway = Setup::standalone().start();
    let (key, other) = (gateway.setup.key.public(), Key::ed25519().public());
    for file in [
        format!("{other}\r\n{key}\r\n"),
        format!("\u{feff}{key}\n"),
        format!("\n \n\t\n# a note\n  # another\n{key}\n\n"),
        format!("\t{}\tlaptop\n", key.replace(' ', "\t")),
        format!("  {}  \n", key.replace(' ', "   ")),
        format!("{other}\n{key}"),
        format!("{key} Zoë's \"laptop #2\n"),
        format!("no-pty {key}\n"),
        format!("command=\"echo \\\"a, b\\\" # c\",no-pty {key} comment\n"),
    ] {
        gateway.authorize("alice", &file);
        assert_eq!(gateway.client.try_login(), Admitted, "{file:?}");
    }
}

#[test(no_engine)]
fn comment_that_is_not_utf8_does_no_harm() {
    let gateway = Setup::standalone().start();
    gateway.authorize(
        "alice",
        [gateway.setup.key.public().as_bytes(), b" Zo\xeb\n"].concat(),
    );
    assert_eq!(gateway.client.try_login(), Admitted);
}

#[test(no_engine)]
fn key_in_a_comment_is_denied() {
    let gateway = Setup::standalone().start();
    let (key, other) = (gateway.setup.key.public(), Key::ed25519().public());
    gateway.authorize("alice", format!("# {key}\n#{key}\n{other} {key}\n"));
    assert_eq!(gateway.client.try_login(), Denied);
    gateway.expect_warning("keys/alice:3: there is a second key");
}

#[test(no_engine)]
fn bad_lines_are_skipped_with_warnings_that_name_them() {
    let gateway = Setup::standalone().start();
    let key = gateway.setup.key.public();
    gateway.authorize(
        "alice",
        format!("# keys\nssh-ed25519 !!!\n\ncommand=\"open\n{key}\n"),
    );
    assert_eq!(gateway.client.try_login(), Admitted);
    gateway.expect_warning("keys/alice:2");
    gateway.expect_warning("keys/alice:4");
}

#[test(no_engine)]
fn key_of_two_users_is_denied_with_a_warning() {
    let gateway = Setup::standalone().user("bob", "").start();
    gateway.authorize("bob", gateway.setup.key.public() + " another comment");
    assert_eq!(gateway.client.try_login(), Denied);
    gateway.expect_warning("alice");
    gateway.expect_warning("bob");
    gateway.authorize("bob", "");
    assert_eq!(gateway.client.try_login(), Admitted);
}

#[test(no_engine)]
fn key_listed_twice_for_one_user_gets_in() {
    let gateway = Setup::standalone().start();
    gateway.authorize("alice", (gateway.setup.key.public() + "\n").repeat(2));
    assert_eq!(gateway.client.try_login(), Admitted);
}
