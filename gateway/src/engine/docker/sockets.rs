//! Decides which sandboxes link over a Unix socket, and opens those links without the engine.
//!
//! Wherever a socket cannot be had, the answer is the [`Route`] that says why an exec is used.

use std::collections::HashSet;
use std::fs;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::OnceCell;
use tokio::time::timeout;

use super::client::Client;
use super::host_path;
use super::link_folder::{LinkFolder, SHARED};
use crate::engine::{Carrier, EngineError, GuestStream, Route};
use crate::model::names::SandboxId;

/// How long a guest has to call.
const CALL_TIMEOUT: Duration = Duration::from_secs(3);
/// How long new containers go without a socket, once one has shown that it does not work here.
const RETRY_AFTER: Duration = Duration::from_secs(600);

const REMOTE: Route = Route::exec("the engine is on another machine, or in a virtual one");
const OWN_KERNEL: Route = Route::exec("its runtime has a kernel of its own");
const NOT_IN_A_MOUNT: Route = Route::exec("`state_dir` is in no volume of the gateway's container");
const ODD_PATH: Route = Route::exec("the engine cannot mount a path such as `state_dir`'s");
const UNSHARED: Route = Route::exec("the engine cannot share `state_dir` with a container");
const MADE_WITHOUT: Route = Route::exec("its container was made without a socket");
const STARTED_BY_ANOTHER: Route =
    Route::exec("the gateway did not see its guest start; stop it to have a socket");
const NO_CALL: Route = Route::exec("its guest did not call on the socket");

pub struct Sockets {
    client: Arc<Client>,
    /// `state_dir/links`, unless the operator wants execs.
    root: Option<PathBuf>,
    /// The same folder, as the engine's host knows it.
    on_host: OnceCell<Result<String, Route>>,
    /// The sandboxes whose containers were just started, and have had no link of any kind.
    untouched: Mutex<HashSet<SandboxId>>,
    failed_at: Mutex<Option<Instant>>,
}

impl Sockets {
    pub fn new(client: Arc<Client>, root: Option<PathBuf>) -> Self {
        Self {
            client,
            root,
            on_host: OnceCell::new(),
            untouched: Mutex::default(),
            failed_at: Mutex::default(),
        }
    }

    fn folder(&self, sandbox: &SandboxId) -> Option<LinkFolder> {
        Some(LinkFolder(self.root.as_ref()?.join(&**sandbox)))
    }

    /// The host's path of the folder of all links, if a new container under `runtime` can have one.
    pub async fn source(&self, runtime: Option<&str>) -> Result<Result<&str, Route>, EngineError> {
        let on_host = match self.on_host.get_or_try_init(|| self.locate()).await? {
            Ok(path) => path,
            Err(route) => return Ok(Err(route.clone())),
        };
        let is_native = self.client.capabilities().await?.uses_host_kernel(runtime);
        let has_failed = (self.failed_at.lock()).is_some_and(|it| it.elapsed() < RETRY_AFTER);
        Ok(match (is_native, has_failed) {
            (false, _) => Err(OWN_KERNEL),
            (true, true) => Err(UNSHARED),
            (true, false) => Ok(on_host),
        })
    }

    async fn locate(&self) -> Result<Result<String, Route>, EngineError> {
        let Some(root) = &self.root else {
            return Ok(Err(Route::EXEC_BY_CHOICE));
        };
        let kernel = &self.client.capabilities().await?.kernel;
        if !self.client.host().starts_with("unix://")
            || kernel.as_bytes() != rustix::system::uname().release().to_bytes()
        {
            return Ok(Err(REMOTE));
        }
        let Some(root) = root
            .parent()
            .and_then(|state| Some(state.canonicalize().ok()?.join(root.file_name()?)))
        else {
            return Ok(Err(UNSHARED));
        };
        let Some(path) = host_path::of(&self.client, &root).await? else {
            return Ok(Err(NOT_IN_A_MOUNT));
        };
        let path = path.into_os_string().into_string().ok();
        Ok(path.filter(|it| !it.contains(':')).ok_or(ODD_PATH))
    }

    /// Prepares for a new container, and returns its entry for `HostConfig::binds` if it gets one.
    /// Unlike one of `mounts`, that lets the container start when the folder has gone.
    pub async fn prepare(
        &self,
        sandbox: &SandboxId,
        runtime: Option<&str>,
    ) -> Result<Option<String>, EngineError> {
        self.remove(sandbox);
        let (Ok(source), Some(folder)) = (self.source(runtime).await?, self.folder(sandbox)) else {
            return Ok(None);
        };
        if let Err(error) = folder.make() {
            tracing::warn!(%sandbox, cause = error.to_string(), "cannot make a link's folder");
            self.remove(sandbox);
            return Ok(None);
        }
        let target = arq_wire::socket::FOLDER;
        Ok(Some(format!("{source}/{sandbox}/{SHARED}:{target}:ro")))
    }

    /// Whether the engine refused a container over this sandbox's folder, as one may that runs as
    /// another user. New containers then go without for a while.
    pub fn caused(&self, sandbox: &SandboxId, error: &EngineError) -> bool {
        let words = error.to_string();
        let is_cause = words.contains(&format!("/{sandbox}/{SHARED}"));
        if is_cause {
            self.give_up(&words);
        }
        is_cause
    }

    fn give_up(&self, cause: &str) {
        tracing::warn!(
            cause,
            "new sandboxes link through the engine, which is slower"
        );
        *self.failed_at.lock() = Some(Instant::now());
    }

    /// Whether a guest runs that has this sandbox's folder.
    pub fn has_guest(&self, sandbox: &SandboxId) -> bool {
        self.folder(sandbox).is_some_and(|it| it.has_guest())
    }

    /// Call it once the engine has started a container that was not running.
    pub fn note_start(&self, sandbox: &SandboxId) {
        let folder = self.folder(sandbox);
        if folder.is_some_and(|it| it.exists() && it.forget_token().is_ok()) {
            self.untouched.lock().insert(sandbox.clone());
        }
    }

    pub async fn connect(&self, sandbox: &SandboxId) -> Result<GuestStream, Missed> {
        let is_untouched = self.untouched.lock().remove(sandbox);
        let folder = self.folder(sandbox).filter(LinkFolder::exists);
        let folder = folder.ok_or(Missed::NoFolder)?;
        let known = folder.known_guest().filter(|_| !is_untouched);
        if !is_untouched && known.is_none() {
            return Err(Missed::Other(STARTED_BY_ANOTHER));
        }
        let failed =
            |error| Missed::Other(Route::exec_because(format!("its socket failed ({error})")));
        let listening = folder.listen().map_err(failed)?;
        // One that is still starting has not taken its lock yet.
        if !is_untouched && !folder.has_guest() {
            return Err(Missed::Other(NO_CALL));
        }
        let calling = async {
            match &known {
                Some((token, _)) => listening.caller_with(token).await,
                None => listening.first_caller().await,
            }
        };
        let Ok(called) = timeout(CALL_TIMEOUT, calling).await else {
            drop(listening);
            return Err(match is_untouched && !folder.has_guest() {
                true => Missed::Unheard,
                false => Missed::Other(NO_CALL),
            });
        };
        Ok(GuestStream {
            carrier: Carrier::Socket(Box::new(called.map_err(failed)?)),
            route: Route::SOCKET,
            uptime: known.map(|(_, uptime)| uptime).unwrap_or_default(),
        })
    }

    /// Why a container that is known to run under `runtime` has no socket.
    pub async fn explain(
        &self,
        missed: Missed,
        runtime: Option<&str>,
    ) -> Result<Route, EngineError> {
        Ok(match missed {
            Missed::NoFolder => self.source(runtime).await?.err().unwrap_or(MADE_WITHOUT),
            Missed::Unheard => {
                self.give_up("a running guest does not see its link's folder");
                UNSHARED
            }
            Missed::Other(route) => route,
        })
    }

    pub fn remove(&self, sandbox: &SandboxId) {
        self.untouched.lock().remove(sandbox);
        if let Some(Err(error)) = self.folder(sandbox).map(|it| it.remove()) {
            tracing::warn!(%sandbox, cause = error.to_string(), "cannot remove a link's folder");
        }
    }

    /// Removes the folders of all sandboxes but `existing`.
    pub fn keep_only(&self, existing: &HashSet<SandboxId>) {
        let entries = self.root.iter().flat_map(fs::read_dir).flatten().flatten();
        let ids = entries.filter_map(|it| it.file_name().to_str()?.parse().ok());
        for id in ids.filter(|id| !existing.contains(id)) {
            self.remove(&id);
        }
    }
}

/// How [`Sockets::connect`] failed. The container may simply not be running.
pub enum Missed {
    NoFolder,
    /// A new guest never took its lock.
    Unheard,
    Other(Route),
}
