//! Options of `authorized_keys` that decide whether a key gets in.

use arq_tests::Login::{self, Admitted, Denied};
use arq_tests::Setup;

#[track_caller]
fn assert_logins(expected: Login, option_lists: &[&str]) {
    let gateway = Setup::standalone().start();
    for options in option_lists {
        gateway.authorize(
            "alice",
            format!("{options} {}\n", gateway.setup.key.public()),
        );
        assert_eq!(gateway.client.try_login(), expected, "{options}");
    }
}

#[test(no_engine)]
fn from_admits_a_matching_address() {
    assert_logins(
        Admitted,
        &[
            r#"from="127.0.0.1""#,
            r#"from="192.0.2.1,127.0.0.0/8""#,
            r#"from="127.0.*.?""#,
            r#"from="*,!192.0.2.0/24""#,
        ],
    );
}

#[test(no_engine)]
fn from_denies_any_other_address() {
    assert_logins(
        Denied,
        &[
            r#"from="127.0.0.10""#,
            r#"from="192.0.2.0/24,::1""#,
            r#"from="127.0.0.0/8,!127.0.0.1""#,
            r#"from="!192.0.2.1""#,
            r#"from="localhost""#,
            r#"from="""#,
        ],
    );
}

#[test(no_engine)]
fn from_is_about_the_clients_address() {
    let gateway = Setup::standalone().start();
    gateway.authorize(
        "alice",
        format!(r#"from="127.0.0.2" {}"#, gateway.setup.key.public()),
    );
    assert_eq!(gateway.client.try_login(), Denied);
    assert_eq!(
        gateway.client.with(&["-b", "127.0.0.2"]).try_login(),
        Admitted
    );
}

#[test(no_engine)]
fn key_gets_in_before_its_expiry_time() {
    assert_logins(
        Admitted,
        &[
            r#"expiry-time="20990101""#,
            r#"expiry-time="209901011230""#,
            r#"expiry-time="20990101123059Z""#,
        ],
    );
}

#[test(no_engine)]
fn key_is_denied_after_its_expiry_time() {
    assert_logins(
        Denied,
        &[
            r#"expiry-time="20200101""#,
            r#"expiry-time="202001011230Z""#,
        ],
    );
}

#[test(no_engine)]
fn enforced_options_do_not_keep_a_key_out() {
    assert_logins(
        Admitted,
        &[
            "restrict",
            "restrict,pty,port-forwarding,agent-forwarding",
            "no-port-forwarding,no-agent-forwarding,no-X11-forwarding,no-pty",
            "NO-PTY",
        ],
    );
}

#[test(no_engine)]
fn key_with_an_unknown_or_malformed_option_is_denied() {
    assert_logins(
        Denied,
        &[
            "no-such-option",
            "no-pty,no-such-option",
            r#"expiry-time="soon""#,
            r#"from="127.0.0.1/99""#,
            "command",
        ],
    );
}

#[test(no_engine)]
fn authoritys_own_key_is_not_let_in_as_a_users() {
    assert_logins(Denied, &["cert-authority"]);
}

#[test(no_engine)]
fn unknown_option_is_named_in_a_warning() {
    let gateway = Setup::standalone().start();
    gateway.authorize(
        "alice",
        format!("\nno-such-option {}", gateway.setup.key.public()),
    );
    assert_eq!(gateway.client.try_login(), Denied);
    gateway.expect_warning("keys/alice:2");
    gateway.expect_warning("no-such-option");
}
