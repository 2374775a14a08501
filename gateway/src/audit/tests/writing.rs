//! The queue and the writer of the log.

use std::fs::{self, File};
use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use rustix::fs::{CWD, FileType, Mode, mknodat};
use serde_json::Value;
use tokio::time::Instant;

use super::{commands, refused_login, run, session, wait};
use crate::audit::Event;
use crate::audit::testing::{Rig, sandbox_of};
use crate::model::error::ErrorKind;

const LOG: &str = "audit/audit.jsonl";

fn on_disk(rig: &Rig, event: &str) -> Vec<Value> {
    let text = fs::read_to_string(rig.path(LOG)).unwrap();
    let lines = text.lines().map(|line| serde_json::from_str(line).unwrap());
    lines
        .filter(|line: &Value| line["event"] == event)
        .collect()
}

fn long_command() -> String {
    "x".repeat(100_000)
}

/// Queues so many long lines of alice's at once.
fn flood(rig: &Rig, lines: usize) {
    for _ in 0..lines {
        rig.audit.record_detached(
            Some(&sandbox_of("alice")),
            session("alice", &long_command()),
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_line_has_the_released_form() {
    let rig = Rig::with("");
    rig.audit
        .record(Some(&sandbox_of("alice")), Event::Removed { reason: None })
        .await;
    let text = fs::read_to_string(rig.path(LOG)).unwrap();
    let (start, rest) = text.split_at(r#"{"format":1,"time":"2026-01-01T00:00:00.000Z"#.len());
    assert!(
        start.starts_with(r#"{"format":1,"time":"2"#) && start.ends_with('Z'),
        "{text}"
    );
    let id = sandbox_of("alice").id;
    let fields =
        format!(r#""event":"removed","owner":"alice","sandbox":"dev","sandbox_id":"{id}""#);
    assert_eq!(rest, format!("\",{fields}}}\n"));
}

#[tokio::test(start_paused = true)]
async fn a_flood_waits_and_loses_nothing_while_another_user_goes_straight_through() {
    let rig = Arc::new(Rig::with(""));
    let began = Instant::now();
    let mut flood = tokio::task::JoinSet::new();
    for _ in 0..100 {
        let rig = rig.clone();
        flood.spawn(async move { run(&rig, "alice", &long_command()).await });
    }
    wait(1).await;
    run(&rig, "bob", "true").await;
    assert_eq!(began.elapsed(), Duration::from_secs(1));
    flood.join_all().await;
    assert!(began.elapsed() > Duration::from_secs(3));
    assert_eq!(commands(&rig, "alice").await.len(), 100);
}

#[tokio::test(start_paused = true)]
async fn what_overflows_a_lane_is_counted_in_a_mark() {
    let rig = Rig::with("");
    flood(&rig, 100);
    rig.audit
        .record_detached(Some(&sandbox_of("bob")), session("bob", "true"));
    wait(10).await;
    assert_eq!(commands(&rig, "bob").await, ["true"]);
    let [mark] = on_disk(&rig, "skipped").try_into().unwrap();
    assert_eq!(mark["user"], "alice");
    assert_eq!(mark["count"], 100 - commands(&rig, "alice").await.len());
}

#[tokio::test(start_paused = true)]
async fn a_caller_who_leaves_while_waiting_does_not_take_the_event_back() {
    let rig = Rig::with("");
    flood(&rig, 20);
    assert!(run(&rig, "alice", "hasty").now_or_never().is_none());
    wait(10).await;
    assert_eq!(commands(&rig, "alice").await.last().unwrap(), "hasty");
}

#[tokio::test(start_paused = true)]
async fn what_is_queued_is_written_at_shutdown() {
    let rig = Rig::with("");
    flood(&rig, 40);
    let began = Instant::now();
    rig.audit.shut_down().await;
    assert_eq!(began.elapsed(), Duration::ZERO);
    assert_eq!(on_disk(&rig, "session").len(), 40);
}

#[tokio::test(start_paused = true)]
async fn a_failed_write_refuses_only_if_told_to_and_leaves_a_mark() {
    for (policy, expected) in [
        ("continue", Ok(())),
        ("refuse", Err(ErrorKind::Unavailable)),
    ] {
        let rig = Rig::with(&format!("on_failure = '{policy}'"));
        fs::create_dir(rig.path(LOG)).unwrap();
        let recorded = rig.audit.try_record(None, session("alice", "lost")).await;
        assert_eq!(recorded.map_err(|error| error.kind()), expected);
        assert_eq!(rig.audit.counts().failures, 1);

        fs::remove_dir(rig.path(LOG)).unwrap();
        run(&rig, "alice", "served").await;
        assert_eq!(on_disk(&rig, "skipped")[0]["count"], 1);
    }
}

#[tokio::test(start_paused = true)]
async fn a_flood_that_waits_for_long_is_not_taken_for_a_stalled_disk() {
    let rig = Arc::new(Rig::with("on_failure = 'refuse'"));
    let began = Instant::now();
    let mut flood = tokio::task::JoinSet::new();
    for _ in 0..260 {
        let rig = rig.clone();
        flood.spawn(async move { run(&rig, "alice", &long_command()).await });
    }
    flood.join_all().await;
    assert!(began.elapsed() > Duration::from_secs(10));
    assert_eq!(rig.audit.counts().failures, 0);
}

#[tokio::test(start_paused = true)]
async fn a_stalled_disk_is_waited_for_once_even_with_a_full_lane() {
    for (policy, goes_ahead) in [("continue", true), ("refuse", false)] {
        let rig = Rig::with(&format!("on_failure = '{policy}'"));
        // A long line does not fit in a pipe, so its write blocks until the pipe is read.
        mknodat(CWD, rig.path(LOG), FileType::Fifo, Mode::RWXU, 0).unwrap();
        flood(&rig, 20);
        let path = rig.path(LOG);
        let opening = tokio::task::spawn_blocking(|| File::open(path));
        let mut pipe = opening.await.unwrap().unwrap();
        fs::remove_file(rig.path(LOG)).unwrap();

        let record = |command| rig.audit.try_record(None, session("alice", command));
        let stall = tokio::time::advance(Duration::from_secs(11));
        let (first, ()) = tokio::join!(record("first"), stall);
        let second = record("second").now_or_never();
        io::copy(&mut pipe, &mut io::sink()).unwrap();
        assert_eq!(first.is_ok(), goes_ahead);
        assert_eq!(second.map(|it| it.is_ok()), Some(goes_ahead));

        wait(10).await;
        record("third").await.unwrap();
        let lines = on_disk(&rig, "session");
        let newest = lines.iter().rev().take(3).map(|line| &line["command"]);
        assert!(newest.eq(["third", "second", "first"]));
    }
}

#[tokio::test(start_paused = true)]
async fn refused_logins_past_the_limit_are_counted() {
    let rig = Rig::with("");
    for _ in 0..1000 {
        rig.audit.record_detached(None, refused_login());
    }
    wait(60).await;
    rig.audit.record(None, refused_login()).await;
    assert_eq!(on_disk(&rig, "login_refused").len(), 301);
    let marks = on_disk(&rig, "skipped");
    let counts = marks.iter().map(|mark| mark["count"].as_u64().unwrap());
    assert_eq!(counts.sum::<u64>(), 700);
    assert_eq!(rig.audit.counts().events["login_refused"], 1001);
}
