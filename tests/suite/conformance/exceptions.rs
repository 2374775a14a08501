//! Every claim that a target is known not to meet, and why.

use arq_tests::Kind;

const DIRECT: &[(&str, &str)] = &[
    (
        "death_by_signal_arrives_as_a_signal",
        "the engine reports it as status 128+N",
    ),
    ("scp_copies_a_file_both_ways", "no subsystems"),
    ("tunnel_reaches_the_containers_loopback", "no forwarding"),
];

pub fn reason(kind: Kind, claim: &str) -> Option<&'static str> {
    let exceptions = match kind {
        Kind::Sshd | Kind::Guest => &[],
        Kind::Direct => DIRECT,
    };
    exceptions
        .iter()
        .find(|(name, _)| *name == claim)
        .map(|(_, reason)| *reason)
}
