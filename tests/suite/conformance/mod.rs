//! Claims about sessions, each checked against a real sshd and against the gateway.

mod exceptions;
mod verdict;

/// Makes the tests `CLAIM::{sshd, direct, guest, sandbox}` from each `fn CLAIM(&Client)`.
macro_rules! on_every_target {
    ($($claim:ident),+ $(,)?) => {$(
        mod $claim {
            on_every_target!(@test $claim, sshd, Sshd, docker);
            on_every_target!(@test $claim, direct, Direct, docker);
            on_every_target!(@test $claim, guest, Guest, docker);
            on_every_target!(@test $claim, sandbox, Sandbox, any_engine);
        }
    )+};
    (@test $claim:ident, $name:ident, $kind:ident, $mark:ident) => {
        #[test($mark)]
        fn $name() {
            let kind = arq_tests::Kind::$kind;
            crate::conformance::verdict::check(kind, stringify!($claim), super::$claim);
        }
    };
}

mod bytes;
mod environment;
mod exit;
mod files;
mod flow;
mod forwarding;
mod lifetime;
mod processes;
mod sftp;
mod signals;
mod terminal;
