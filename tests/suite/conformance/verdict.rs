//! Runs one claim against one target, and judges the outcome by the list of exceptions.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::thread;
use std::time::{Duration, Instant};

use arq_tests::{Client, Kind, PATIENCE, Target};

use super::exceptions::{self, Exception};

/// A claim must hold unless it is a listed exception. Then it must fail, and in the listed way.
pub fn check(kind: Kind, name: &str, claim: fn(&Client)) {
    let target = Target::of(kind);
    let began = Instant::now();
    let outcome = catch_unwind(AssertUnwindSafe(|| claim(target)));
    if let Some(exception) = exceptions::find(kind, name) {
        if let Some(objection) = objection(exception, &outcome, began.elapsed()) {
            target.show_log();
            let Exception {
                reason, symptom, ..
            } = exception;
            panic!("this should fail on {kind:?} ({reason}) with {symptom:?}, but {objection}");
        }
    } else if let Err(failure) = outcome {
        target.show_log();
        resume_unwind(failure);
    }
}

/// Says why an outcome is not the failure that `exception` expects, if it is not.
fn objection(
    exception: &Exception,
    outcome: &thread::Result<()>,
    took: Duration,
) -> Option<&'static str> {
    let Err(failure) = outcome else {
        return Some("it holds: drop the exception");
    };
    // No wait of the harness gives up sooner. Its message quotes the output, symptom and all.
    if took >= PATIENCE {
        return Some("it timed out");
    }
    let message = match failure.downcast_ref::<String>() {
        Some(message) => message,
        None => *failure.downcast_ref::<&str>().unwrap_or(&""),
    };
    (!message.contains(exception.symptom)).then_some("it failed in another way")
}

#[test(no_engine)]
fn exception_excuses_only_a_prompt_failure_with_its_symptom() {
    let exception = Exception {
        reason: "no subsystems",
        symptom: "request failed",
        claims: &[],
    };
    let judge = |outcome, took| objection(&exception, &outcome, took);
    let failure = |message: &str| -> thread::Result<()> { Err(Box::new(message.to_owned())) };
    let at_once = Duration::ZERO;

    assert_eq!(judge(failure("the request failed"), at_once), None);
    assert_eq!(judge(Err(Box::new("the request failed")), at_once), None);
    assert_eq!(
        judge(failure("the request failed"), PATIENCE),
        Some("it timed out")
    );
    for other in [failure("connection refused"), Err(Box::new(7))] {
        assert_eq!(judge(other, at_once), Some("it failed in another way"));
    }
    assert_eq!(judge(Ok(()), at_once), Some("it holds: drop the exception"));
}
