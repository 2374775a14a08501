//! The Docker engine, through bollard.

mod archive;
mod capabilities;
mod create;
mod engine;
mod exec;
mod helper;
mod images;
mod locks;
mod nested;
mod sandboxes;
mod volume_paths;

use std::collections::HashMap;
use std::env;
use std::path::{Path, PathBuf};
use std::time::Duration;

use arq_wire::account::ImageUsers;
use async_trait::async_trait;
use bollard::errors::Error;
use bollard::exec::ResizeExecOptions;

use super::labels::Naming;
use super::{Container, ContainerHost, EngineError, Exec, ExecSpec};
use crate::model::names::{ImageName, Instance, ResourceName};
use parking_lot::Mutex;

const SHORT_ID: usize = 12;

/// What an image says about the containers that are made of it.
#[derive(Clone)]
struct KnownImage {
    users: ImageUsers,
    /// The paths of its `VOLUME`s, as it spells them.
    volumes: Vec<String>,
}

pub struct Docker {
    host: Option<String>,
    timeout: Duration,
    instance: Instance,
    /// By image id.
    known_images: Mutex<HashMap<ImageName, KnownImage>>,
    /// By the name of a container or a shared home. Whoever needs both takes the container's first.
    locks: locks::Locks,
    capabilities: tokio::sync::OnceCell<capabilities::Capabilities>,
}

impl Docker {
    pub fn new(host: Option<String>, timeout: Duration, instance: Instance) -> Self {
        let host = host.or_else(|| env::var("DOCKER_HOST").ok().filter(|host| !host.is_empty()));
        let host = host.map(|host| {
            if host.starts_with('/') {
                format!("unix://{host}")
            } else {
                host
            }
        });
        Self {
            host,
            timeout,
            instance,
            known_images: Mutex::default(),
            locks: Default::default(),
            capabilities: Default::default(),
        }
    }

    /// Looked for at each call, so that an engine that starts after the gateway is found.
    fn host(&self) -> String {
        self.host.clone().unwrap_or_else(|| {
            let usual = Path::new("/var/run/docker.sock");
            let under =
                |variable, rest| env::var_os(variable).map(|dir| PathBuf::from(dir).join(rest));
            let sockets = [
                Some(usual.to_owned()),
                under("XDG_RUNTIME_DIR", "docker.sock"),
                under("HOME", ".docker/run/docker.sock"),
                under("XDG_RUNTIME_DIR", "podman/podman.sock"),
            ];
            let found = sockets.into_iter().flatten().find(|socket| socket.exists());
            format!("unix://{}", found.as_deref().unwrap_or(usual).display())
        })
    }

    /// bollard keeps no connection between calls, and cannot make a client while the socket is absent.
    fn client(&self) -> Result<bollard::Docker, EngineError> {
        let client = bollard::Docker::connect_with_host(&self.host())
            .map_err(|error| self.explain(error))?;
        Ok(client.with_timeout(self.timeout))
    }

    /// bollard's own timeout does not cover reading the body.
    async fn with_timeout<T>(
        &self,
        call: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Error> {
        tokio::time::timeout(self.timeout, call)
            .await
            .unwrap_or(Err(Error::RequestTimeoutError))
    }

    async fn call<T>(
        &self,
        call: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, EngineError> {
        self.with_timeout(call)
            .await
            .map_err(|error| self.explain(error))
    }

    /// `None` if the engine has no such object.
    async fn call_optional<T>(
        &self,
        call: impl Future<Output = Result<T, Error>>,
    ) -> Result<Option<T>, EngineError> {
        match self.with_timeout(call).await {
            Err(error) if status(&error) == Some(404) => Ok(None),
            done => done.map(Some).map_err(|error| self.explain(error)),
        }
    }

    fn explain(&self, error: Error) -> EngineError {
        explain(self.host(), error)
    }

    fn explain_for(&self, container: &ResourceName, error: Error) -> EngineError {
        match status(&error) {
            Some(404) => EngineError::Missing(container.clone()),
            Some(409) => EngineError::Stopped(container.clone()),
            _ => self.explain(error),
        }
    }
}

impl Naming for Docker {
    fn instance(&self) -> &Instance {
        &self.instance
    }
}

fn status(error: &Error) -> Option<u16> {
    match error {
        Error::DockerResponseServerError { status_code, .. } => Some(*status_code),
        _ => None,
    }
}

fn explain(host: String, error: Error) -> EngineError {
    let cause = match error {
        Error::DockerResponseServerError { message, .. } => return EngineError::Refused(message),
        Error::SocketNotFoundError(_) => "there is no such socket".to_owned(),
        Error::RequestTimeoutError => "it did not answer in time".to_owned(),
        error => anyhow::Error::new(error).root_cause().to_string(),
    };
    EngineError::Unreachable { host, cause }
}

#[async_trait]
impl ContainerHost for Docker {
    async fn running(&self, name: &ResourceName) -> Result<Container, EngineError> {
        let found = self
            .with_timeout(self.client()?.inspect_container(name, None))
            .await;
        let found = found.map_err(|error| self.explain_for(name, error))?;
        // The engine also takes any start of an id, so a missing `db` could be someone else's container.
        let named = found
            .name
            .as_deref()
            .is_some_and(|own| own.trim_start_matches('/') == &**name);
        if !named && name.len() < SHORT_ID {
            return Err(EngineError::Missing(name.clone()));
        }
        let state = found.state.unwrap_or_default();
        if state.paused == Some(true) {
            return Err(EngineError::Paused(name.clone()));
        }
        if state.running != Some(true) || state.restarting == Some(true) {
            return Err(EngineError::Stopped(name.clone()));
        }
        let env = found
            .config
            .and_then(|config| config.env)
            .unwrap_or_default();
        let set = env.iter().filter_map(|pair| pair.split_once('='));
        Ok(Container {
            id: found
                .id
                .unwrap_or_default()
                .parse()
                .map_err(EngineError::Refused)?,
            name: name.clone(),

            started: state
                .started_at
                .and_then(|time| time.parse().ok())
                .unwrap_or_else(jiff::Timestamp::now),
            variables: set
                .map(|(name, value)| (name.to_owned(), value.to_owned()))
                .collect(),
        })
    }

    async fn exec(&self, container: &ResourceName, spec: ExecSpec) -> Result<Exec, EngineError> {
        self.start_exec(container, spec).await
    }

    async fn resize(&self, exec: &str, columns: u16, rows: u16) -> Result<(), EngineError> {
        let size = ResizeExecOptions {
            height: rows,
            width: columns,
        };
        self.call(self.client()?.resize_exec(exec, size)).await
    }
}
