//! Claims about sessions, each checked against a real sshd and against the gateway.

mod exceptions;

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use arq_tests::{Client, Kind, Target};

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
            crate::conformance::check(arq_tests::Kind::$kind, stringify!($claim), super::$claim);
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

/// A claim must hold unless it is a listed exception, and then it must not, so the list stays true.
fn check(kind: Kind, name: &str, claim: fn(&Client)) {
    let target = Target::of(kind);
    let outcome = catch_unwind(AssertUnwindSafe(|| claim(target)));
    match (outcome, exceptions::reason(kind, name)) {
        (Ok(()), None) | (Err(_), Some(_)) => {}
        (Ok(()), Some(reason)) => panic!("this holds on {kind:?}: drop the exception ({reason})"),
        (Err(failure), None) => {
            target.show_log();
            resume_unwind(failure)
        }
    }
}
