//! Runs processes in a container that is running, whoever made it.

use std::sync::Arc;

use async_trait::async_trait;
use bollard::container::LogOutput;
use bollard::exec::{ResizeExecOptions, StartExecOptions, StartExecResults};
use bollard::models::ExecConfig;
use futures_util::StreamExt;

use super::client::{Client, explain};
use crate::engine::exec::unknown_user;
use crate::engine::{Container, ContainerHost, EngineError, Exec, ExecSpec, Stream};
use crate::model::error::Error;
use crate::model::names::ResourceName;

/// The length of a container's id as `docker ps` prints it.
const SHORT_ID: usize = 12;
/// With a tty the engine always watches for a detach sequence, and holds its first key back until
/// the next one comes. The default starts with Ctrl-P. This starts with the rarest key there is.
const DETACH_KEYS: &str = "ctrl-^,ctrl-],ctrl-@,ctrl-_,q,ctrl-@,ctrl-],7,ctrl-_,ctrl-@,z,ctrl-]";

/// A bulk transfer reads the engine's 32 KiB frames several at a time; a terminal has no need to.
fn read_buffer(tty: bool) -> usize {
    if tty { 8 << 10 } else { 128 << 10 }
}

/// The engine's containers, as places to run processes.
pub struct Containers(pub Arc<Client>);

#[async_trait]
impl ContainerHost for Containers {
    async fn running(&self, name: &ResourceName) -> Result<Container, EngineError> {
        let api = self.0.api()?;
        let found = self
            .0
            .call_on(name, api.inspect_container(name, None))
            .await?;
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
            let error = Error::conflict(format!("the container {name} is paused"))
                .with_hint(format!("resume it with `docker unpause {name}`"));
            return Err(error.into());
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
            runtime: found.host_config.and_then(|it| it.runtime),
            command: (found.path.into_iter())
                .chain(found.args.unwrap_or_default())
                .collect(),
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
        // Podman never frames a terminal's output, which bollard would then misread.
        if spec.tty && self.0.capabilities().await?.is_podman {
            let error = Error::invalid("on Podman a terminal needs the guest transport");
            let hint = "use `ssh -T`, or correct the profile's `transport`";
            return Err(error.with_hint(hint).into());
        }
        let api = self.0.api()?;
        let config = ExecConfig {
            attach_stdin: Some(true),
            attach_stdout: Some(true),
            attach_stderr: Some(true),
            tty: Some(spec.tty),
            detach_keys: Some(DETACH_KEYS.into()),
            env: Some(
                spec.env
                    .iter()
                    .map(|(name, value)| format!("{name}={value}"))
                    .collect(),
            ),
            cmd: Some(spec.argv),
            user: spec.user.as_ref().map(|user| user.to_string()),
            ..ExecConfig::default()
        };
        let created = self
            .0
            .call_on(container, api.create_exec(container, config))
            .await;
        // Before 28.2, Docker made the exec, and said this in its output.
        if let (Err(EngineError::Refused(why)), Some(user)) = (&created, &spec.user)
            && let Some(error) = unknown_user("the container", user, why)
        {
            return Err(error.into());
        }
        let id = created?.id;
        // bollard guesses the framing from each chunk's first byte, which misreads a raw terminal.
        // Started with `tty: false`, an exec keeps its tty and the engine frames the output.
        let options = StartExecOptions {
            detach: false,
            tty: false,
            output_capacity: Some(read_buffer(spec.tty)),
        };
        let started = self
            .0
            .call_on(container, api.start_exec(&id, Some(options)))
            .await?;
        let StartExecResults::Attached { output, input } = started else {
            return Err(EngineError::Refused("it did not attach to the exec".into()));
        };
        let host = self.0.host();
        let output = output.map(move |frame| match frame {
            Ok(LogOutput::StdOut { message }) => Ok((Stream::Stdout, message)),
            Ok(LogOutput::StdErr { message }) => Ok((Stream::Stderr, message)),
            // What bollard has left when the connection ends inside a frame.
            Ok(_) => Err(EngineError::Unreachable {
                host: host.clone(),
                cause: "its stream broke off".into(),
            }),
            Err(error) => Err(explain(host.clone(), error)),
        });
        Ok(Exec {
            id,
            input,
            output: output.boxed(),
        })
    }

    async fn resize(&self, exec: &str, columns: u16, rows: u16) -> Result<(), EngineError> {
        let size = ResizeExecOptions {
            height: rows,
            width: columns,
        };
        self.0.call(self.0.api()?.resize_exec(exec, size)).await
    }
}
