//! Starts an exec and attaches to it.

use bollard::container::LogOutput;
use bollard::exec::{StartExecOptions, StartExecResults};
use bollard::models::ExecConfig;
use futures_util::StreamExt;

use super::{Docker, explain};
use crate::engine::{EngineError, Exec, ExecSpec, Stream};
use crate::model::names::ResourceName;

/// With a tty the engine always watches for a detach sequence, and holds its first key back until
/// the next one comes. The default starts with Ctrl-P. This starts with the rarest key there is.
const DETACH_KEYS: &str = "ctrl-^,ctrl-],ctrl-@,ctrl-_,q,ctrl-@,ctrl-],7,ctrl-_,ctrl-@,z,ctrl-]";

/// A bulk transfer reads the engine's 32 KiB frames several at a time; a terminal has no need to.
fn read_buffer(tty: bool) -> usize {
    if tty { 8 << 10 } else { 128 << 10 }
}

impl Docker {
    pub(super) async fn start_exec(
        &self,
        container: &ResourceName,
        spec: ExecSpec,
    ) -> Result<Exec, EngineError> {
        // Podman never frames a terminal's output, which bollard would then misread.
        if spec.tty && self.capabilities().await?.is_podman {
            return Err(EngineError::failed(
                "on Podman a terminal needs the guest transport; use `ssh -T`, or correct the profile's `transport`".into(),
            ));
        }
        let client = self.client()?;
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
            user: spec.user.map(|user| user.to_string()),
            ..ExecConfig::default()
        };
        let created = self
            .with_timeout(client.create_exec(container, config))
            .await;
        let id = created
            .map_err(|error| self.explain_for(container, error))?
            .id;
        // bollard guesses the framing from each chunk's first byte, which misreads a raw terminal.
        // Started with `tty: false`, an exec keeps its tty and the engine frames the output.
        let options = StartExecOptions {
            detach: false,
            tty: false,
            output_capacity: Some(read_buffer(spec.tty)),
        };
        let started = self
            .with_timeout(client.start_exec(&id, Some(options)))
            .await;
        let StartExecResults::Attached { output, input } =
            started.map_err(|error| self.explain_for(container, error))?
        else {
            return Err(EngineError::Refused("it did not attach to the exec".into()));
        };
        let host = self.host();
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
}
