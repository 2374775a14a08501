//! Before a Pod's first command: has it fail to reach the gateway.
//!
//! The target is the SSH port, which the cluster must leave open to others. A port of the check's
//! own could be shut by some firewall, and so pass for a policy.

use std::net::SocketAddr;
use std::time::Duration;

use arq_wire::pod::{CUT_OFF, REACHED};
use bytes::Bytes;
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep, timeout};

use super::cluster::{Kind, Object};
use super::{Kubernetes, exec, status};
use crate::engine::EngineError;

const RETRY: Duration = Duration::from_millis(500);
/// An entry outlives a Pod that someone else deleted.
const MAX_PASSED: usize = 4096;

impl Kubernetes {
    /// Fails unless the Pod is cut off, or has been seen to be. A policy may come a little late.
    pub(super) async fn check_isolation(&self, pod: &Object) -> Result<(), EngineError> {
        let (name, uid) = (status::name(pod), &pod.metadata.uid);
        if self.settings.allow_unenforced_network_policy
            || self.passed.lock().get(name) == Some(uid)
        {
            return Ok(());
        }
        let (cluster, began) = (self.cluster().await?, Instant::now());
        let arguments = ["probe", &self.target().await?.to_string()];
        loop {
            match exec::ask_guest(cluster, name, &arguments, Bytes::new(), self.timeout)
                .await?
                .trim()
            {
                CUT_OFF => break,
                REACHED if began.elapsed() < self.timeout / 2 => sleep(RETRY).await,
                REACHED => {
                    // Its programs must not keep the network. Its files stay.
                    cluster.delete(Kind::Pod, name).await?;
                    return Err(EngineError::failed(
                        "the cluster does not enforce the NetworkPolicy that cuts sandboxes off; the operator must apply it with a network plugin that does, or set allow_unenforced_network_policy".into(),
                    ));
                }
                other => {
                    return Err(EngineError::failed(format!(
                        "cannot check the network of the Pod {name} ({other:.200}); try again, or stop the sandbox"
                    )));
                }
            }
        }
        let mut passed = self.passed.lock();
        if passed.len() >= MAX_PASSED {
            passed.clear();
        }
        passed.insert(name.into(), uid.clone());
        Ok(())
    }

    async fn target(&self) -> Result<SocketAddr, EngineError> {
        let target = SocketAddr::new(
            self.cluster().await?.own_pod("/status/podIP").await?,
            self.port,
        );
        // Failing to reach what does not listen would prove nothing.
        if let Ok(Ok(_)) = timeout(self.timeout, TcpStream::connect(target)).await {
            return Ok(target);
        }
        Err(EngineError::failed(
            "the gateway does not listen on its Pod's address, so it cannot check the NetworkPolicy; the operator must correct `listen`".into(),
        ))
    }
}
