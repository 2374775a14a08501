//! Before a Pod's first command: has it fail to reach the gateway, and learns its image's variables.
//!
//! The target is the SSH port, which the cluster must leave open to others. A port of the check's
//! own could be shut by some firewall, and so pass for a policy.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::time::Duration;

use arq_wire::pod::{CUT_OFF, REACHED};
use bytes::Bytes;
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep, timeout};

use super::cluster::Object;
use super::{Kubernetes, exec, status};
use crate::engine::EngineError;

const RETRY: Duration = Duration::from_millis(500);
/// An entry outlives a Pod that someone else deleted.
const MAX_SURVEYS: usize = 4096;

type Variables = BTreeMap<String, String>;

/// Of a Pod that has passed.
pub struct Survey {
    uid: Option<String>,
    variables: Variables,
}

impl Kubernetes {
    /// The variables that are set in the Pod, without their values. A policy may be `patience` late.
    pub(super) async fn survey(
        &self,
        pod: &Object,
        patience: Duration,
    ) -> Result<Variables, EngineError> {
        let (name, uid) = (status::name(pod), &pod.metadata.uid);
        if let Some(known) = self
            .surveys
            .lock()
            .get(name)
            .filter(|known| known.uid == *uid)
        {
            return Ok(known.variables.clone());
        }
        let (cluster, began) = (self.cluster().await?, Instant::now());
        let target = self.target().await?.map(|target| target.to_string());
        let arguments: Vec<&str> = ["survey"].into_iter().chain(target.as_deref()).collect();
        let variables: Variables = loop {
            let printed =
                exec::ask_guest(cluster, name, &arguments, Bytes::new(), self.timeout).await?;
            let mut lines = printed.lines();
            match lines.next() {
                Some(CUT_OFF) => break lines.map(|name| (name.into(), "set".into())).collect(),
                Some(REACHED) if began.elapsed() < patience => sleep(RETRY).await,
                Some(REACHED) => {
                    return Err(EngineError::Failed(
                        "the cluster does not enforce the NetworkPolicy that cuts sandboxes off; the operator must apply it with a network plugin that does, or set allow_unenforced_network_policy".into(),
                    ));
                }
                _ => {
                    return Err(EngineError::Failed(format!(
                        "cannot check the Pod {name} ({:.200}); try again, or stop the sandbox",
                        printed.trim()
                    )));
                }
            }
        };
        let mut surveys = self.surveys.lock();
        if surveys.len() >= MAX_SURVEYS {
            surveys.clear();
        }
        let survey = Survey {
            uid: uid.clone(),
            variables: variables.clone(),
        };
        surveys.insert(name.into(), survey);
        Ok(variables)
    }

    /// `None` if the operator has opted out.
    async fn target(&self) -> Result<Option<SocketAddr>, EngineError> {
        if self.settings.allow_unenforced_network_policy {
            return Ok(None);
        }
        if let Some(address) = self.cluster().await?.gateway_address {
            // Failing to reach what does not listen would prove nothing.
            let target = SocketAddr::new(address, self.port);
            if let Ok(Ok(_)) = timeout(self.timeout, TcpStream::connect(target)).await {
                return Ok(Some(target));
            }
        }
        Err(EngineError::Failed(
            "the gateway does not listen on its Pod's address, so it cannot check the NetworkPolicy; the operator must correct `listen`".into(),
        ))
    }
}
