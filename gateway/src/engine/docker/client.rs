//! Calls the engine's API within a deadline, and turns its errors into ours.

use std::collections::HashMap;
use std::env;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::Duration;

use backon::{ConstantBuilder, Retryable};
use bollard::errors::Error as ApiError;
use bollard::models::ContainerSummary;
use bollard::query_parameters::ListContainersOptions;
use tokio::sync::OnceCell;

use super::capabilities::Capabilities;
use crate::engine::EngineError;
use crate::model::error::Error;
use crate::model::names::ResourceName;

pub const NOT_FOUND: u16 = 404;
pub const CONFLICT: u16 = 409;
/// The deadline of a call that takes as long as there are files or layers.
pub const BULK_TIMEOUT: Duration = Duration::from_secs(3600);
const SOON: ConstantBuilder = ConstantBuilder::new()
    .with_delay(Duration::from_millis(100))
    .with_max_times(20);

pub type Filters = HashMap<String, Vec<String>>;

pub struct Client {
    /// As configured, or else the first of the usual sockets that is seen to exist.
    host: OnceLock<String>,
    timeout: Duration,
    capabilities: OnceCell<Capabilities>,
    /// Whether it can bound a volume. That is tried when a sandbox first needs it.
    pub has_quotas: OnceCell<bool>,
}

impl Client {
    pub fn new(host: Option<String>, timeout: Duration) -> Self {
        let host = host.or_else(|| env::var("DOCKER_HOST").ok().filter(|host| !host.is_empty()));
        let host = host.map(|host| {
            if host.starts_with('/') {
                format!("unix://{host}")
            } else {
                host
            }
        });
        Self {
            host: host.map(OnceLock::from).unwrap_or_default(),
            timeout,
            capabilities: OnceCell::new(),
            has_quotas: OnceCell::new(),
        }
    }

    /// The engine's address. It is looked for until it is found, as the engine may start after the
    /// gateway.
    pub fn host(&self) -> String {
        if let Some(host) = self.host.get() {
            return host.clone();
        }
        let usual = Path::new("/var/run/docker.sock");
        let under = |variable, rest| env::var_os(variable).map(|dir| PathBuf::from(dir).join(rest));
        let sockets = [
            Some(usual.to_owned()),
            under("XDG_RUNTIME_DIR", "docker.sock"),
            under("HOME", ".docker/run/docker.sock"),
            under("XDG_RUNTIME_DIR", "podman/podman.sock"),
        ];
        let address = |socket: &Path| format!("unix://{}", socket.display());
        match sockets.into_iter().flatten().find(|socket| socket.exists()) {
            Some(socket) => self.host.get_or_init(|| address(&socket)).clone(),
            None => address(usual),
        }
    }

    /// A bollard client for one call. It keeps no connection, and cannot be made while the socket
    /// is absent.
    pub fn api(&self) -> Result<bollard::Docker, EngineError> {
        let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
        let api = bollard::Docker::connect_with_host(&self.host());
        let api = api.map_err(|error| self.explain(error))?;
        Ok(api.with_timeout(self.timeout))
    }

    /// What the engine can do. It is asked only once.
    pub async fn capabilities(&self) -> Result<&Capabilities, EngineError> {
        let ask = || async {
            let api = self.api()?;
            let (info, version) =
                tokio::try_join!(self.call(api.info()), self.call(api.version()))?;
            Ok(Capabilities::new(info, &version))
        };
        self.capabilities.get_or_try_init(ask).await
    }

    /// Gives the whole of a call a deadline. bollard's own does not cover reading the body.
    pub async fn with_timeout<T>(
        &self,
        call: impl Future<Output = Result<T, ApiError>>,
    ) -> Result<T, ApiError> {
        let done = tokio::time::timeout(self.timeout, call).await;
        done.unwrap_or(Err(ApiError::RequestTimeoutError))
    }

    pub async fn call<T>(
        &self,
        call: impl Future<Output = Result<T, ApiError>>,
    ) -> Result<T, EngineError> {
        let done = self.with_timeout(call).await;
        done.map_err(|error| self.explain(error))
    }

    /// As [`Self::call`], but `None` if the engine has no such object.
    pub async fn call_optional<T>(
        &self,
        call: impl Future<Output = Result<T, ApiError>>,
    ) -> Result<Option<T>, EngineError> {
        match self.with_timeout(call).await {
            Err(error) if status(&error) == Some(NOT_FOUND) => Ok(None),
            done => done.map(Some).map_err(|error| self.explain(error)),
        }
    }

    /// As [`Self::call`], for a call that needs `container` to be running.
    pub async fn call_on<T>(
        &self,
        container: &ResourceName,
        call: impl Future<Output = Result<T, ApiError>>,
    ) -> Result<T, EngineError> {
        let done = self.with_timeout(call).await;
        done.map_err(|error| match status(&error) {
            Some(NOT_FOUND) => EngineError::Missing(container.clone()),
            Some(CONFLICT) => EngineError::Stopped(container.clone()),
            _ => self.explain(error),
        })
    }

    /// As [`Self::call`], for one that makes or starts a container with a profile's settings.
    pub async fn call_for_profile<T>(
        &self,
        call: impl Future<Output = Result<T, ApiError>>,
    ) -> Result<T, EngineError> {
        self.call(call).await.map_err(|error| match error {
            EngineError::Refused(why) => bad_profile(&why).into(),
            other => other,
        })
    }

    /// Running or not.
    pub async fn containers(&self, filters: Filters) -> Result<Vec<ContainerSummary>, EngineError> {
        let options = ListContainersOptions {
            all: true,
            filters: Some(filters),
            ..Default::default()
        };
        let api = self.api()?;
        let list = || api.list_containers(Some(options.clone()));
        // For a moment after its end, Podman gives a container a state that Docker's API lacks.
        let is_unknown_state = |error: &ApiError| matches!(error, ApiError::JsonDataError { .. });
        self.call(list.retry(SOON).when(is_unknown_state)).await
    }

    pub fn explain(&self, error: ApiError) -> EngineError {
        explain(self.host(), error)
    }
}

/// The HTTP status, if the engine answered.
pub fn status(error: &ApiError) -> Option<u16> {
    match error {
        ApiError::DockerResponseServerError { status_code, .. } => Some(*status_code),
        _ => None,
    }
}

pub fn explain(host: String, error: ApiError) -> EngineError {
    let cause = match error {
        ApiError::DockerResponseServerError { message, .. } => {
            return EngineError::Refused(message);
        }
        ApiError::SocketNotFoundError(_) => "there is no such socket".to_owned(),
        ApiError::RequestTimeoutError => "it did not answer in time".to_owned(),
        error => anyhow::Error::new(error).root_cause().to_string(),
    };
    EngineError::Unreachable { host, cause }
}

/// The engine has no code for a missing mount source, so its words are read.
fn bad_profile(why: &str) -> Error {
    let on_docker = why.split_once("bind source path does not exist: ");
    let on_podman = || {
        why.strip_suffix(": no such file or directory")?
            .split_once("statfs ")
    };
    match on_docker.or_else(on_podman) {
        Some((_, path)) => Error::invalid(format!(
            "the mount source {path} does not exist on the engine's host"
        ))
        .with_hint("create it, or correct the profile's `mounts`"),
        None => Error::invalid(format!("the engine cannot run this sandbox ({why:.400})"))
            .with_hint("correct its profile"),
    }
}
