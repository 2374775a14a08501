//! `revoked_keys`, as a list of keys and as an OpenSSH KRL.

use std::fs;

use arq_tests::Login::{Admitted, Denied};
use arq_tests::{Cmd, Gateway, Key, Setup};

fn gateway_trusting(ca: &Key) -> Gateway {
    let setup = Setup::standalone()
        .trust(ca)
        .set("", "revoked_keys = 'revoked'");
    setup.dir.write("revoked", "");
    setup.start()
}

/// Replaces the file with a KRL made from `specification`, in the format of `ssh-keygen -k`.
fn write_krl(gateway: &Gateway, ca: &Key, specification: &str) {
    let dir = &gateway.setup.dir;
    Cmd::new("ssh-keygen")
        .args(["-k", "-f", &dir.path("revoked"), "-s", &ca.public_path()])
        .arg(dir.write("specification", format!("{specification}\n")))
        .run()
        .ok();
}

#[test(no_engine)]
fn revoked_key_is_denied_at_once() {
    let gateway = gateway_trusting(&Key::ed25519());
    gateway.setup.dir.write("revoked", Key::ed25519().public());
    assert_eq!(gateway.client.try_login(), Admitted);
    gateway.setup.dir.write(
        "revoked",
        format!("# lost\r\n{} x\r\n", gateway.setup.key.public()),
    );
    assert_eq!(gateway.client.try_login(), Denied);
}

#[test(no_engine)]
fn key_joined_to_the_line_before_is_not_silently_spared() {
    let gateway = gateway_trusting(&Key::ed25519());
    let (first, second) = (Key::ed25519().public(), gateway.setup.key.public());
    let joined = format!("{first} laptop{second} desktop\n");
    gateway.setup.dir.write("revoked", joined);
    assert_eq!(gateway.client.try_login(), Denied);
    gateway.expect_warning("revoked:1: there is a second key");
}

#[test(no_engine)]
fn revoking_its_key_or_its_authority_denies_a_certificate() {
    let ca = Key::ed25519();
    let (gateway, key) = (gateway_trusting(&ca), ca.issue(&["-n", "alice"]));
    assert_eq!(gateway.client.key(&key).try_login(), Admitted);
    for revoked in [&key, &ca] {
        gateway.setup.dir.write("revoked", revoked.public());
        assert_eq!(gateway.client.key(&key).try_login(), Denied);
    }
}

#[test(no_engine)]
fn krl_revokes_a_key_by_value_or_by_hash() {
    let (ca, other) = (Key::ed25519(), Key::ed25519());
    let gateway = gateway_trusting(&ca);
    for form in ["key", "sha1", "sha256"] {
        for (revoked, expected) in [(&other, Admitted), (&gateway.setup.key, Denied)] {
            write_krl(&gateway, &ca, &format!("{form}: {}", revoked.public()));
            assert_eq!(gateway.client.try_login(), expected, "{form}");
        }
    }
}

#[test(no_engine)]
fn krl_revokes_a_certificate_by_serial_or_by_id() {
    let ca = Key::ed25519();
    let (gateway, key) = (
        gateway_trusting(&ca),
        ca.issue(&["-n", "alice", "-z", "500"]),
    );
    // ssh-keygen stores close serials as a bitmap, others as a list or a range.
    let every_other = |first| {
        (0..20)
            .map(|i| format!("serial: {}\n", first + 2 * i))
            .collect::<String>()
    };
    for (specification, expected) in [
        ("serial: 500", Denied),
        ("serial: 501", Admitted),
        ("serial: 100-9000", Denied),
        ("serial: 501-9000", Admitted),
        (&every_other(490), Denied),
        (&every_other(491), Admitted),
        ("id: test-certificate", Denied),
        ("id: another", Admitted),
    ] {
        write_krl(&gateway, &ca, specification);
        assert_eq!(
            gateway.client.key(&key).try_login(),
            expected,
            "{specification}"
        );
    }
}

#[test(no_engine)]
fn missing_revocation_file_lets_nobody_in() {
    let ca = Key::ed25519();
    let gateway = gateway_trusting(&ca);
    gateway.setup.dir.remove("revoked");
    assert_eq!(gateway.client.try_login(), Denied);
    assert_eq!(
        gateway.client.key(&ca.issue(&["-n", "alice"])).try_login(),
        Denied
    );
}

#[test(no_engine)]
fn truncated_krl_lets_nobody_in() {
    let ca = Key::ed25519();
    let gateway = gateway_trusting(&ca);
    write_krl(&gateway, &ca, "serial: 7");
    let krl = fs::read(gateway.setup.dir.path("revoked")).unwrap();
    gateway.setup.dir.write("revoked", &krl[..krl.len() - 3]);
    assert_eq!(gateway.client.try_login(), Denied);
}
