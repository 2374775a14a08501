//! Resizes and signals a wrapped program, by further calls to the engine.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures_util::StreamExt;

use crate::engine::{ContainerHost, ExecSpec};
use crate::model::names::{ResourceName, RunAs};
use crate::session::client::{Request, Requests, WindowSize};
use crate::session::container::calls::CallShare;

/// The means to steer a wrapped program.
#[derive(Clone)]
pub struct Process {
    pub engine: Arc<dyn ContainerHost>,
    pub calls: CallShare,
    pub timeout: Duration,
    pub container: ResourceName,
    pub user: Option<RunAs>,
    pub exec: String,
    /// Leads the session and its first process group.
    pub wrapper: u32,
    pub program: u32,
}

impl Process {
    pub async fn handle_requests(
        &self,
        requests: &mut Requests,
        size: Option<WindowSize>,
        killed: &AtomicBool,
    ) -> std::convert::Infallible {
        // The wrapper has set this size already, unless the container has no `stty`.
        if let Some(size) = size {
            self.resize(size).await;
        }
        loop {
            match requests.next().await {
                Request::Resize(new) if size.is_some() => self.resize(new).await,
                Request::Resize(_) => {}
                Request::Signal(name) => {
                    killed.fetch_or(name == "KILL", Ordering::Relaxed);
                    // An interactive shell leads a group of its own; any other program is in the wrapper's.
                    self.shell(&format!(
                        "kill -{name} -{} || kill -{name} -{}",
                        self.program, self.wrapper
                    ))
                    .await;
                }
            }
        }
    }

    async fn resize(&self, size: WindowSize) {
        let _turn = self.calls.turn().await;
        // The engine refuses until it has noted that the exec started.
        for pause in [10, 50, 250, 1000] {
            if self
                .engine
                .resize(&self.exec, size.columns, size.rows)
                .await
                .is_ok()
            {
                return;
            }
            tokio::time::sleep(Duration::from_millis(pause)).await;
        }
        tracing::debug!("the engine would not resize the terminal");
    }

    /// Runs `script` in the container as the session's user, and waits for its end.
    pub async fn shell(&self, script: &str) {
        let spec = ExecSpec {
            argv: ["sh", "-c", script].map(String::from).into(),
            user: self.user.clone(),
            ..ExecSpec::default()
        };
        let _turn = self.calls.turn().await;
        match self.engine.exec(&self.container, spec).await {
            Ok(exec) => {
                let _ = tokio::time::timeout(self.timeout, exec.output.count()).await;
            }
            Err(error) => tracing::debug!(%error, "cannot signal the session's processes"),
        }
    }
}
