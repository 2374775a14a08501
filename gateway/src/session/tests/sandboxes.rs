//! Whole sessions on the fake engine and a paused clock: what starts one, and what ends it.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::auth::Identity;
use crate::engine::fake::CallKind;
use crate::model::error::ErrorKind;
use crate::session::fake::{self, Parts, Running};
use crate::session::{ConnectionContext, Exit, RequestKind, SessionRequest, Terminal};

const CONFIG: &str = "
limits.max_terminals_per_user = 2
users.alice = { authorized_keys = 'a', profiles = ['dev', 'other'] }
users.bob = { authorized_keys = 'b' }
profiles.dev.image = 'image'
profiles.other.image = 'image'
";
const SUCCESS: Outcome = Ok(Exit::Status(0));
const A_WHILE: Duration = Duration::from_secs(3);

type Outcome = Result<Exit, ErrorKind>;

/// `ssh dev@gateway COMMAND`, for a command that ends at once.
fn exec(parts: &Parts, user: &str, terminal: Option<Terminal>) -> Running<Outcome> {
    let identity = Identity::for_test(&parts.config, user, "");
    let connection = ConnectionContext::for_test(identity, "dev");
    let request = SessionRequest {
        kind: RequestKind::Exec("echo ran > /workspace/proof".into()),
        terminal,
        env: Default::default(),
    };
    let sessions = parts.sessions.clone();
    Running::spawn(|channel| async move {
        let outcome = sessions.run(&connection, request, None, channel).await;
        outcome.map_err(|error| error.kind())
    })
}

fn take_dev_from_alice(parts: &Parts) {
    parts.reload("['dev', 'other']", "['other']");
}

/// A gateway on which a sandbox takes 20 seconds to start.
fn with_slow_start() -> Parts {
    let parts = Parts::start(CONFIG);
    parts
        .engine
        .set_delay(CallKind::Start, Duration::from_secs(20));
    parts
}

async fn assert_nothing_runs_later(parts: &Parts) {
    sleep(Duration::from_secs(60)).await;
    for observed in parts.engine.all() {
        assert_eq!(parts.engine.file(&observed.sandbox.id, "proof"), None);
    }
}

#[tokio::test(start_paused = true)]
async fn a_session_without_the_right_makes_nothing_and_is_recorded() {
    let parts = Parts::start(CONFIG);
    take_dev_from_alice(&parts);
    assert_eq!(
        exec(&parts, "alice", None).finish().await.exit,
        Err(ErrorKind::NotFound)
    );
    assert!(parts.engine.all().is_empty());
    assert!(parts.audit_text().contains("session_refused"));

    assert_eq!(exec(&parts, "bob", None).finish().await.exit, SUCCESS);
    let bobs = &parts.engine.all()[0].sandbox.id;
    assert_eq!(parts.engine.file(bobs, "proof").unwrap(), "ran\n");
}

#[tokio::test(start_paused = true)]
async fn a_right_that_is_lost_while_the_sandbox_starts_runs_nothing() {
    let parts = with_slow_start();
    let session = exec(&parts, "alice", None);
    sleep(A_WHILE).await;
    let lost_at = Instant::now();
    take_dev_from_alice(&parts);
    assert_eq!(session.finish().await.exit, Err(ErrorKind::Denied));
    assert!(lost_at.elapsed() < Duration::from_secs(1));
    assert_nothing_runs_later(&parts).await;
}

#[tokio::test(start_paused = true)]
async fn a_client_that_leaves_while_the_sandbox_starts_runs_nothing() {
    let parts = with_slow_start();
    let session = exec(&parts, "alice", None);
    sleep(A_WHILE).await;
    let left_at = Instant::now();
    assert_eq!(session.leave().await, Ok(Exit::Abandoned));
    assert!(left_at.elapsed() < Duration::from_secs(1));
    assert_nothing_runs_later(&parts).await;
}

#[tokio::test(start_paused = true)]
async fn a_stalled_guest_keeps_no_session_past_its_client_or_its_right() {
    let parts = Parts::start(CONFIG);
    assert_eq!(exec(&parts, "alice", None).finish().await.exit, SUCCESS);
    let id = &parts.engine.all()[0].sandbox.id;
    parts
        .engine
        .direct_guest(id, |guest| guest.is_stalled = true);
    let leaving = exec(&parts, "alice", Some(fake::terminal()));
    let staying = exec(&parts, "alice", None);
    sleep(A_WHILE).await;
    let began = Instant::now();
    assert_eq!(leaving.leave().await, Ok(Exit::Abandoned));
    take_dev_from_alice(&parts);
    assert_eq!(staying.finish().await.exit, Err(ErrorKind::Denied));
    assert!(began.elapsed() < Duration::from_secs(1));
}

#[tokio::test(start_paused = true)]
async fn a_user_at_their_share_of_terminals_is_refused_only_terminals() {
    let parts = with_slow_start();
    let terminal = |user| exec(&parts, user, Some(fake::terminal()));
    let held = [terminal("alice"), terminal("alice")];
    sleep(A_WHILE).await;
    assert_eq!(terminal("alice").finish().await.exit, Err(ErrorKind::Limit));
    let others = [terminal("bob"), exec(&parts, "alice", None)];
    for session in held.into_iter().chain(others) {
        assert_eq!(session.finish().await.exit, SUCCESS);
    }
    assert_eq!(terminal("alice").finish().await.exit, SUCCESS);
}

#[tokio::test(start_paused = true)]
async fn a_client_that_leaves_while_its_line_waits_for_room_runs_nothing() {
    let parts = Parts::start(CONFIG);
    let _flood = parts.flood_audit_log("alice");
    let session = exec(&parts, "alice", None);
    sleep(Duration::from_secs(1)).await;
    let left_at = Instant::now();
    assert_eq!(session.leave().await, Ok(Exit::Abandoned));
    assert!(left_at.elapsed() < A_WHILE);
    assert_nothing_runs_later(&parts).await;
    assert!(parts.audit_text().contains(r#""disconnected":true"#));
}
