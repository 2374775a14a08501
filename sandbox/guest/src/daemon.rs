//! The guest's long-lived process: accepts links and reaps children.

use std::io;
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::rc::Rc;
use std::time::Duration;

use rustix::process::{DumpableBehavior, getpid, set_child_subreaper, set_dumpable_behavior};
use tokio::net::UnixListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::{JoinSet, LocalSet};

use crate::children::Children;
use crate::machine::Machine;
use crate::port::{Caller, Port};
use crate::proxy::Proxy;
use crate::state::Guest;
use crate::{calling, capabilities, handover, link, resolver, sys};

/// How long a stopping sandbox's programs have to save their work.
const STOP_GRACE: Duration = Duration::from_secs(3);

/// What the guest is to its container.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    /// The first process of a sandbox.
    Init,
    /// One process among others, in a container that someone else made.
    Daemon,
}

/// `arq-guest serve`, in a container that the gateway did not create. Its stdin is its listening
/// socket. It leaves once it has no link and no child, so the next link starts the newest guest.
pub fn serve() -> io::Result<()> {
    let listener =
        std::os::unix::net::UnixListener::from(io::stdin().as_fd().try_clone_to_owned()?);
    let scratch = listener
        .local_addr()?
        .as_pathname()
        .and_then(Path::parent)
        .and_then(Path::parent)
        .ok_or(io::ErrorKind::InvalidInput)?
        .to_owned();
    run(listener, scratch, Role::Daemon)
}

/// `arq-guest init`, as PID 1 of a sandbox. It stays until it is told to stop.
pub fn init() -> io::Result<()> {
    if !getpid().is_init() {
        return Err(io::Error::other(
            "`init` must be a container's first process",
        ));
    }
    if std::env::var_os(arq_wire::machine::NO_USER_NAMESPACES).is_some() {
        crate::seccomp::deny_user_namespaces()?;
    }
    run(
        std::os::unix::net::UnixListener::bind_addr(&handover::init_address()?)?,
        "/tmp".into(),
        Role::Init,
    )
}

/// `arq-guest init UID GID`, as root: sets up the resolver, and starts again as that user.
pub fn init_as(uid: &str, gid: &str) -> io::Result<()> {
    // On a kernel that cannot redirect, the sandbox still has its proxy port.
    let _ = resolver::redirect();
    capabilities::drop_to(uid, gid)?;
    Err(Command::new(arq_wire::GUEST_PATH).arg("init").exec())
}

fn run(listener: std::os::unix::net::UnixListener, scratch: PathBuf, role: Role) -> io::Result<()> {
    sys::seal_inherited_descriptors()?;
    sys::keep_buffers();
    set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    set_child_subreaper(Some(getpid()))?;
    listener.set_nonblocking(true)?;

    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    LocalSet::new().block_on(&runtime, async {
        let port = match role {
            Role::Init => Port::open().await.ok(),
            Role::Daemon => None,
        };
        let children = Children::new();
        let (proxy, machine) = if role == Role::Init {
            let proxy = Proxy::open().await?;
            resolver::start(proxy.clone()).await;
            (Some(proxy), Some(Machine::start(&children)))
        } else {
            (None, None)
        };
        let guest = Rc::new(Guest {
            children,
            machine,
            terminal: Rc::default(),
            scratch,
            proxy,
        });
        accept_loop(guest, UnixListener::from_std(listener)?, port, role).await
    })
}

async fn accept_loop(
    guest: Rc<Guest>,
    listener: UnixListener,
    mut port: Option<Port>,
    role: Role,
) -> io::Result<()> {
    let mut child_ended = signal(SignalKind::child())?;
    let mut terminate = signal(SignalKind::terminate())?;
    // A child may have ended before its signal was listened for.
    guest.children.reap();
    let mut links = JoinSet::new();
    if role == Role::Init {
        links.spawn_local(calling::keep_calling(guest.clone()));
    }
    loop {
        tokio::select! {
            accepted = listener.accept() => match accepted {
                Ok((socket, _)) => {
                    links.spawn_local(link::serve_exec(guest.clone(), socket));
                }
                Err(_) => tokio::time::sleep(Duration::from_millis(50)).await,
            },
            Some(caller) = called(&mut port) => {
                links.spawn_local(link::serve(guest.clone(), caller));
            }
            Some(_) = links.join_next() => {}
            _ = child_ended.recv() => {}
            _ = terminate.recv() => break,
        }
        if !guest.children.reap() && links.is_empty() && role == Role::Daemon {
            return Ok(());
        }
    }
    // The links go first, so that no session reports this as its program's own end.
    links.shutdown().await;
    if role == Role::Init {
        sys::ask_all_to_end();
        let ending = async {
            while guest.children.reap() {
                child_ended.recv().await;
            }
        };
        let _ = tokio::time::timeout(STOP_GRACE, ending).await;
    }
    Ok(())
}

async fn called(port: &mut Option<Port>) -> Option<Caller> {
    Some(port.as_mut()?.accept().await)
}
