//! Which line of the key files lets a key in.

use jiff::Timestamp;

use crate::auth::key_line::tests::sample;
use crate::auth::{AuthError, Keyring, Principal};

fn admit(files: &[(&str, &str)]) -> Result<Principal, AuthError> {
    let address = [192, 0, 2, 1].into();
    Keyring::for_test(0, files).authenticate_key(&sample(1).0, address, Timestamp::now())
}

#[test]
fn the_first_line_whose_conditions_hold_decides() {
    let principal = admit(&[("a", "from=\"192.0.2.9\" KEY\nno-pty KEY\nKEY")]).unwrap();
    assert!(!principal.restrictions.pty);
}

#[test]
fn a_plain_line_does_not_undo_an_unenforceable_one() {
    assert!(admit(&[("a", "KEY\nverify-required KEY")]).is_err());
}

#[test]
fn a_key_of_two_users_is_neithers() {
    assert!(admit(&[("a", "KEY"), ("b", "expiry-time=\"20000101\" KEY")]).is_err());
}

#[test]
fn a_damaged_revocation_lets_nobody_in() {
    assert!(admit(&[("a", "KEY"), ("revoked", "")]).is_ok());
    assert!(admit(&[("a", "KEY"), ("revoked", "ssh-ed25519 AAAAC3")]).is_err());
}
