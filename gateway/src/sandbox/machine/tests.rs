//! The machine's rules as tables: events in, and the actions that each must give.

use std::time::Duration;

use super::*;
use crate::config::Period;
use crate::engine::{ObservedSandbox, SandboxMeta, State};
use crate::model::error::Error;
use crate::model::names::SandboxId;

fn sandbox() -> SandboxMeta {
    SandboxMeta {
        id: "0123456789ab".parse().unwrap(),
        owner: Some("alice".parse().unwrap()),
        name: "dev".parse().unwrap(),
        ephemeral: false,
        cpus: None,
        memory: None,
        recipe: Default::default(),
    }
}

fn login(ticket: u64) -> Event {
    Event::Requested(Ticket(ticket), Request::Login)
}

fn read_files(ticket: u64) -> Event {
    Event::Requested(
        Ticket(ticket),
        Request::Command(Command::ReadFiles(sandbox().id)),
    )
}

fn tear_down(ticket: u64, how: Teardown, force: Force) -> Event {
    Event::Requested(
        Ticket(ticket),
        Request::Command(Command::TearDown(sandbox().id, how, force)),
    )
}

fn left(ticket: u64) -> Event {
    Event::Left(Ticket(ticket))
}

fn found(state: State) -> Event {
    Event::Inspected(Ok(Some(ObservedSandbox {
        services: Default::default(),
        sandbox: sandbox(),
        state,
        spec_hash: None,
    })))
}

fn outage() -> Error {
    Error::unavailable("no engine")
}

/// An action in a few words: its name, and its ticket, error kind or delay.
fn summary(action: &Action) -> String {
    let name = |debug: String| debug.split('(').next().unwrap().to_owned();
    match action {
        Action::Grant(ticket) => format!("Grant {}", ticket.0),
        Action::Refuse(ticket, error) => format!("Refuse {} {:?}", ticket.0, error.kind()),
        Action::Run(operation) => name(format!("{operation:?}")),
        Action::RelinkAfter(delay) => format!("RelinkAfter {delay:?}"),
        other => name(format!("{other:?}")),
    }
}

#[track_caller]
fn play<const N: usize>(mut machine: Machine, script: [(Event, &str); N]) -> Machine {
    for (line, (event, expected)) in script.into_iter().enumerate() {
        let actions: Vec<_> = machine.step(event).iter().map(summary).collect();
        assert_eq!(actions.join(", "), expected, "at step {line}");
    }
    machine
}

fn unknown() -> Machine {
    Machine::new(sandbox().name)
}

fn linked() -> Machine {
    let script = [
        (Event::SeenRunning(sandbox()), "Inspect"),
        (found(State::Running), "Connect"),
        (Event::Connected(Ok(())), ""),
    ];
    play(unknown(), script)
}

#[test]
fn a_login_does_what_each_state_calls_for() {
    for (observed, expected) in [
        (Event::Inspected(Ok(None)), "Create"),
        (found(State::Running), "Connect"),
        (found(State::Stopped), "Start"),
        (found(State::Broken), "Start"),
        (found(State::Starting), "Refuse 1 Unavailable"),
        (found(State::Unknown("paused".into())), "Refuse 1 Conflict"),
        (found(State::TooNew), "Refuse 1 Conflict"),
        (Event::Inspected(Err(outage())), "Refuse 1 Unavailable"),
    ] {
        play(
            unknown(),
            [(login(1), "InspectSettled"), (observed, expected)],
        );
    }
}

#[test]
fn logins_share_one_start_and_its_outcome() {
    let starting = || {
        let script = [
            (login(1), "InspectSettled"),
            (Event::Inspected(Ok(None)), "Create"),
            (login(2), ""),
        ];
        play(unknown(), script)
    };
    let script = [
        (Event::Started(Ok(sandbox())), "Connect"),
        (Event::Connected(Ok(())), "Grant 1, Grant 2"),
        (login(3), "Grant 3"),
    ];
    assert_eq!(play(starting(), script).sessions(), 3);
    let refused = "Resync, Refuse 1 Unavailable, Refuse 2 Unavailable";
    assert!(!play(starting(), [(Event::Started(Err(outage())), refused)]).is_busy());
}

#[test]
fn work_is_cancelled_when_its_last_client_leaves_and_a_newcomer_is_not_told() {
    let script = [
        (login(1), "InspectSettled"),
        (login(2), ""),
        (found(State::Stopped), "Start"),
        (left(1), ""),
        (left(2), "Cancel"),
        (login(3), ""),
        (Event::Started(Err(outage())), "Resync, InspectSettled"),
    ];
    play(unknown(), script);
}

#[test]
fn a_stop_spares_a_sandbox_in_use_unless_it_is_forced() {
    let checked = |is_busy| Event::TerminalChecked { is_busy };
    let script = [
        (tear_down(1, Teardown::Stop, Force::No), "Inspect"),
        (found(State::Running), "CheckTerminal"),
        (checked(true), "Refuse 1 Conflict"),
        (tear_down(2, Teardown::Stop, Force::No), "Inspect"),
        (login(3), "Grant 3"),
        (found(State::Running), "CheckTerminal"),
        (checked(false), "Refuse 2 Conflict"),
        (tear_down(4, Teardown::Stop, Force::Yes), "Inspect"),
        (found(State::Running), "EndLink, Stop"),
        (Event::TornDown(Ok(())), "Grant 4"),
    ];
    assert_eq!(play(linked(), script).supervised(), None);
}

#[test]
fn a_login_that_comes_too_late_for_a_stop_starts_the_sandbox_again() {
    let script = [
        (tear_down(1, Teardown::Stop, Force::No), "Inspect"),
        (found(State::Running), "CheckTerminal"),
        (login(2), ""),
        (Event::TerminalChecked { is_busy: false }, "EndLink, Stop"),
        (Event::TornDown(Ok(())), "Grant 1, InspectSettled"),
        (found(State::Stopped), "Start"),
    ];
    play(linked(), script);
}

#[test]
fn a_removal_waits_for_readers_and_holds_up_no_login() {
    let script = [
        (read_files(1), "Inspect"),
        (found(State::Running), "Grant 1"),
        (tear_down(2, Teardown::Remove, Force::Yes), ""),
        (read_files(3), ""),
        (login(4), "Grant 4"),
        (left(1), "Inspect"),
        (found(State::Running), "EndLink, Remove"),
        (Event::TornDown(Ok(())), "Grant 2, Inspect"),
        (Event::Inspected(Ok(None)), "Refuse 3 NotFound"),
    ];
    play(linked(), script);
}

#[test]
fn a_removal_never_reaches_a_successor_or_a_newer_format() {
    let of_another = Request::Command(Command::TearDown(
        SandboxId::random(),
        Teardown::Remove,
        Force::Yes,
    ));
    let script = [
        (Event::Requested(Ticket(1), of_another), "Inspect"),
        (found(State::Stopped), "Refuse 1 NotFound"),
        (tear_down(2, Teardown::Remove, Force::Yes), "Inspect"),
        (found(State::TooNew), "Refuse 2 Conflict"),
    ];
    play(unknown(), script);
}

#[test]
fn a_lost_link_is_retried_ever_more_slowly_until_the_sandbox_is_seen_dead() {
    let script = [
        (Event::LinkLost(Duration::ZERO), "RelinkAfter 500ms"),
        (Event::RelinkDue, "Inspect"),
        (Event::Inspected(Err(outage())), "RelinkAfter 1s"),
        (Event::RelinkDue, "Inspect"),
        (found(State::Running), "Connect"),
        (Event::Connected(Ok(())), ""),
        (Event::LinkLost(Duration::ZERO), "RelinkAfter 2s"),
        (Event::RelinkDue, "Inspect"),
        (found(State::Stopped), "RecordKilled, EndLink"),
    ];
    assert_eq!(play(linked(), script).supervised(), None);
}

#[test]
fn a_stale_sighting_records_no_death() {
    let script = [
        (Event::SeenRunning(sandbox()), "Inspect"),
        (found(State::Stopped), "EndLink"),
    ];
    play(unknown(), script);
}

#[test]
fn idle_stop_yields_to_a_session_and_max_runtime_to_nothing() {
    let period = Period(Duration::from_secs(1));
    let script = [
        (login(1), "Grant 1"),
        (Event::LimitReached(Limit::IdleStop(period)), ""),
        (read_files(2), "Inspect"),
        (read_files(3), ""),
        (Event::LimitReached(Limit::MaxRuntime(period)), ""),
        (found(State::Running), "Grant 2, EndLink, Stop"),
    ];
    play(linked(), script);
}

#[test]
fn a_released_sandbox_is_disposed_of_after_its_start_and_never_starts_again() {
    let script = [
        (login(1), "InspectSettled"),
        (Event::Inspected(Ok(None)), "Create"),
        (Event::Released(sandbox()), "Refuse 1 NotFound"),
        (Event::Started(Ok(sandbox())), "Connect"),
        (Event::Connected(Ok(())), "EndLink, Dispose"),
        (Event::TornDown(Ok(())), ""),
        (login(2), "Refuse 2 NotFound"),
    ];
    assert!(!play(unknown(), script).is_busy());
}

#[test]
fn a_wide_setup_begins_only_in_a_stopped_sandbox_and_logins_wait_for_it() {
    let set_up = |ticket| {
        let command = Command::SetUp(sandbox().id, "make".into());
        Event::Requested(Ticket(ticket), Request::Command(command))
    };
    play(
        Machine::new(sandbox().name),
        [
            (set_up(1), "Inspect"),
            (found(State::Running), "Refuse 1 Conflict"),
            (set_up(2), "Inspect"),
            (found(State::Stopped), "StartAndSetUp"),
            (login(3), ""),
            (Event::SeenRunning(sandbox()), ""),
            (Event::Started(Ok(sandbox())), "Connect"),
            (Event::Connected(Ok(())), "Grant 2, Grant 3"),
        ],
    );
}
