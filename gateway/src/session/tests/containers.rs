//! What the users of one existing container may take of it, and what ends their forwards.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use arq_wire::Address;
use tokio::time::sleep;

use crate::auth::Identity;
use crate::model::error::ErrorKind;
use crate::runtime::Share;
use crate::session::container::MAX_CALLS;
use crate::session::fake::{FakePeer, Parts, Running};
use crate::session::targets::MAX_CONTAINER_CHANNELS;
use crate::session::{
    AgentForward, ConnectionContext, Exit, Forwards, RequestKind, SessionRequest,
};

const CONFIG: &str = "
users.alice = { authorized_keys = 'a', profiles = ['dev', 'direct'] }
users.bob = { authorized_keys = 'b' }
profiles.dev = { container = 'shared', agent_forwarding = true }
profiles.direct = { container = 'shared', transport = 'direct' }
";
const A_WHILE: Duration = Duration::from_secs(3);

struct Connection<'a> {
    parts: &'a Parts,
    context: Arc<ConnectionContext>,
    forwards: Arc<Forwards>,
}

impl<'a> Connection<'a> {
    fn new(parts: &'a Parts, user: &str, login: &str) -> Self {
        let identity = Identity::for_test(&parts.config, user, "");
        let context = Arc::new(ConnectionContext::for_test(identity, login));
        let forwards = parts
            .sessions
            .forwards(context.clone(), Arc::new(FakePeer::default()));
        Self {
            parts,
            context,
            forwards,
        }
    }

    fn session(&self, agent: Option<AgentForward>) -> Running<Result<Exit, ErrorKind>> {
        let request = SessionRequest {
            kind: RequestKind::Shell,
            terminal: None,
            env: Default::default(),
        };
        let sessions = self.parts.sessions.clone();
        let context = self.context.clone();
        let forwards = self.forwards.clone();
        Running::spawn(|channel| async move {
            let output = channel.output.clone();
            let running = sessions.run(&context, request, agent, channel);
            let outcome = forwards.with_notices(&*output, "\n", running).await;
            outcome.map_err(|error| error.kind())
        })
    }

    async fn listen(&self) {
        let share = Share::new(1).acquire(&()).await;
        self.forwards.remote.listen(address(), share).await.unwrap();
    }
}

fn address() -> Address {
    Address::Tcp {
        host: "localhost".into(),
        port: 8000,
    }
}

async fn open_streams(parts: &Parts) -> usize {
    sleep(A_WHILE).await;
    parts.container.guest.streams.load(SeqCst)
}

#[tokio::test(start_paused = true)]
async fn a_listeners_callers_count_against_its_users_share_of_the_link() {
    let parts = Parts::start(CONFIG);
    parts.container.guest.callers.store(200, SeqCst);
    let alices = [(); 3].map(|()| Connection::new(&parts, "alice", "dev"));
    let _with_agent = alices[0].session(alices[0].forwards.agent.request().ok());
    alices[1].listen().await;
    alices[2].listen().await;
    assert_eq!(open_streams(&parts).await, MAX_CONTAINER_CHANNELS);

    assert_eq!(
        alices[0].session(None).finish().await.exit,
        Err(ErrorKind::Limit)
    );
    let _bobs = Connection::new(&parts, "bob", "dev").session(None);
    assert_eq!(open_streams(&parts).await, MAX_CONTAINER_CHANNELS + 1);
}

#[tokio::test(start_paused = true)]
async fn calls_past_a_users_share_wait_and_are_dropped_when_their_clients_leave() {
    let parts = Parts::start(CONFIG);
    *parts.container.delay.lock() = Duration::from_secs(20);
    let queries = || parts.container.queries.load(SeqCst);
    let alice = Connection::new(&parts, "alice", "direct");
    let _asking = [(); MAX_CALLS].map(|()| alice.session(None));
    sleep(A_WHILE).await;
    let waiting = [(); 5].map(|()| alice.session(None));
    let _bobs = Connection::new(&parts, "bob", "direct").session(None);
    sleep(A_WHILE).await;
    assert_eq!(queries(), MAX_CALLS + 1);

    for session in waiting {
        assert_eq!(session.leave().await, Ok(Exit::Abandoned));
    }
    sleep(Duration::from_secs(60)).await;
    assert_eq!(queries(), MAX_CALLS + 1);
}

#[tokio::test(start_paused = true)]
async fn losing_agent_forwarding_ends_the_socket_and_its_callers_and_leaves_the_session() {
    let parts = Parts::start(CONFIG);
    parts.container.guest.callers.store(2, SeqCst);
    let alice = Connection::new(&parts, "alice", "dev");
    let session = alice.session(alice.forwards.agent.request().ok());
    assert_eq!(open_streams(&parts).await, 4);

    parts.reload("agent_forwarding = true", "agent_forwarding = false");
    session.expect("does not allow agent forwarding").await;
    assert_eq!(open_streams(&parts).await, 1);
    assert!(alice.forwards.agent.request().is_err());
}

#[tokio::test(start_paused = true)]
async fn losing_a_profile_ends_its_tunnels_and_opens_no_more() {
    let parts = Parts::start(CONFIG);
    let alice = Connection::new(&parts, "alice", "dev");
    let tunnel = alice.forwards.local.connect(address()).await.ok().unwrap();
    let _relaying = Running::spawn(|channel| tunnel.relay(channel));
    assert_eq!(open_streams(&parts).await, 1);

    parts.reload("['dev', 'direct']", "['direct']");
    assert_eq!(open_streams(&parts).await, 0);
    assert!(alice.forwards.local.connect(address()).await.is_err());
}
