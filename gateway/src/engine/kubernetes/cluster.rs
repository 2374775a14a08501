//! Calls to the API server, each within a deadline and in the sandboxes' namespace.

use std::fmt::Debug;
use std::pin::pin;
use std::time::Duration;

use futures_util::AsyncReadExt;
use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::core::v1::{Event, Pod};
use kube::api::{AttachParams, DeleteParams, ListParams, LogParams, PostParams};
use kube::client::Connection;
use kube::core::response::reason;
use kube::{Api, Client, Resource};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::time::{Instant, sleep};

use super::client;
use crate::config::EngineSettings;
use crate::engine::EngineError;
use crate::engine::service::{OUTPUT_BYTES, OUTPUT_LINES};
use crate::model::error::Error;

/// A kind of object that lives in a namespace, such as a Pod or a claim.
pub trait Object:
    Resource<Scope = NamespaceResourceScope, DynamicType = ()>
    + Clone
    + Debug
    + Serialize
    + DeserializeOwned
{
}

impl<K> Object for K where
    K: Resource<Scope = NamespaceResourceScope, DynamicType = ()>
        + Clone
        + Debug
        + Serialize
        + DeserializeOwned
{
}

#[derive(Clone)]
pub struct Cluster {
    client: Client,
    address: String,
    namespace: String,
    /// The deadline of one call.
    pub timeout: Duration,
}

/// How long to pause between polls, having waited since `began`. A long wait polls seldom.
pub fn poll_interval(began: Instant) -> Duration {
    (began.elapsed() / 25).clamp(Duration::from_millis(100), Duration::from_secs(2))
}

/// Turns the server's answer that there is no such object into `None`.
///
/// It goes by the reason, since a bare 404 may come from a proxy and say nothing of the object.
fn optional<T>(answer: kube::Result<T>) -> kube::Result<Option<T>> {
    match answer {
        Err(kube::Error::Api(status)) if status.reason == reason::NOT_FOUND => Ok(None),
        answer => answer.map(Some),
    }
}

impl Cluster {
    pub async fn open(settings: &EngineSettings, timeout: Duration) -> Result<Self, EngineError> {
        let (client, address) = client::open(settings.kubeconfig.clone()).await?;
        let namespace = settings.namespace.as_deref();
        Ok(Self {
            namespace: namespace.unwrap_or(client.default_namespace()).into(),
            client,
            address,
            timeout,
        })
    }

    fn api<K: Object>(&self) -> Api<K> {
        Api::namespaced(self.client.clone(), &self.namespace)
    }

    pub fn unreachable(&self, cause: impl ToString) -> EngineError {
        EngineError::Unreachable {
            host: self.address.clone(),
            cause: cause.to_string(),
        }
    }

    async fn call<T>(&self, call: impl Future<Output = kube::Result<T>>) -> Result<T, EngineError> {
        match tokio::time::timeout(self.timeout, call).await {
            Ok(Ok(answer)) => Ok(answer),
            Ok(Err(kube::Error::Api(status))) if matches!(status.code, 429 | 502..=504) => {
                Err(self.unreachable(status.message))
            }
            Ok(Err(kube::Error::Api(status))) => {
                let message = format!("the cluster refused ({:.600})", status.message);
                let error = Error::unavailable(message).with_hint("ask the gateway's operator");
                Err(error.into())
            }
            Ok(Err(error)) => Err(self.unreachable(anyhow::Error::new(error).root_cause())),
            Err(_) => Err(self.unreachable("it did not answer in time")),
        }
    }

    /// The cluster's version, address and namespace.
    pub async fn describe(&self) -> Result<String, EngineError> {
        let version = self.call(self.client.apiserver_version()).await?;
        Ok(format!(
            "Kubernetes {} at {}, namespace {}",
            version.git_version, self.address, self.namespace
        ))
    }

    /// Reads a field of the Pod that the gateway runs in, which is named as its host is.
    pub async fn own_pod<T>(&self, field: fn(Pod) -> Option<T>) -> Result<T, EngineError> {
        let host = rustix::system::uname();
        let name = host.nodename().to_string_lossy();
        let pods = Api::<Pod>::default_namespaced(self.client.clone());
        let pod = self.call(async { optional(pods.get(&name).await) }).await?;
        pod.and_then(field).ok_or_else(|| {
            Error::unavailable(format!("the gateway cannot find its own Pod as {name}"))
                .with_hint("try again, and leave its hostname as Kubernetes sets it")
                .into()
        })
    }

    pub async fn get<K: Object>(&self, name: &str) -> Result<Option<K>, EngineError> {
        self.call(async { optional(self.api().get(name).await) })
            .await
    }

    pub async fn list<K: Object>(&self, selector: &str) -> Result<Vec<K>, EngineError> {
        let wanted = ListParams::default().labels(selector);
        Ok(self.call(self.api().list(&wanted)).await?.items)
    }

    pub async fn events(&self, object: &impl Resource) -> Result<Vec<Event>, EngineError> {
        let uid = object.meta().uid.as_deref().unwrap_or_default();
        let wanted = ListParams::default().fields(&format!("involvedObject.uid={uid}"));
        Ok(self.call(self.api().list(&wanted)).await?.items)
    }

    /// The end of a container's log. Empty if there is no such Pod.
    pub async fn log(&self, pod: &str, container: String) -> Result<String, EngineError> {
        let wanted = LogParams {
            container: Some(container),
            tail_lines: Some(OUTPUT_LINES.into()),
            limit_bytes: i64::try_from(OUTPUT_BYTES).ok(),
            ..LogParams::default()
        };
        let reading = async {
            let Some(log) = optional(self.api::<Pod>().log_stream(pod, &wanted).await)? else {
                return Ok(String::new());
            };
            let mut bytes = Vec::new();
            let read = pin!(log).read_to_end(&mut bytes).await;
            read.map_err(kube::Error::ReadEvents)?;
            Ok(String::from_utf8_lossy(&bytes).into_owned())
        };
        self.call(reading).await
    }

    /// Returns false if there is an object of that name already.
    pub async fn create<K: Object>(&self, object: &K) -> Result<bool, EngineError> {
        let creating = async {
            match self.api().create(&PostParams::default(), object).await {
                Err(kube::Error::Api(status)) if status.is_already_exists() => Ok(false),
                answer => answer.map(|_| true),
            }
        };
        self.call(creating).await
    }

    /// Fails unless the cluster would admit this Pod. Makes nothing.
    pub async fn dry_run(&self, pod: &Pod) -> Result<(), EngineError> {
        let params = PostParams {
            dry_run: true,
            ..PostParams::default()
        };
        self.call(self.api().create(&params, pod)).await?;
        Ok(())
    }

    /// Begins to delete an object, which may linger for a while. Returns whether there was one.
    pub async fn delete<K: Object>(&self, name: &str) -> Result<bool, EngineError> {
        let params = DeleteParams::default();
        let deleting = async { optional(self.api::<K>().delete(name, &params).await) };
        Ok(self.call(deleting).await?.is_some())
    }

    /// Like [`Self::delete`], but returns only once the name is free, and a Pod's volumes too.
    pub async fn delete_and_wait<K: Object>(&self, name: &str) -> Result<bool, EngineError> {
        let began = Instant::now();
        let existed = self.delete::<K>(name).await?;
        while existed && self.get::<K>(name).await?.is_some() {
            if began.elapsed() >= self.timeout {
                let error = Error::unavailable(format!("the cluster is still deleting {name}"))
                    .with_hint("try again, or ask the gateway's operator to look at its node");
                return Err(error.into());
            }
            sleep(poll_interval(began)).await;
        }
        Ok(existed)
    }

    /// Opens the WebSocket of a new process in a container. `None` if there is no such Pod.
    pub async fn exec(
        &self,
        pod: &str,
        container: &str,
        argv: Vec<&str>,
    ) -> Result<Option<Connection>, EngineError> {
        let streams = AttachParams::default().container(container).stdin(true);
        let connecting = async {
            let request = kube::core::Request::new(self.api::<Pod>().resource_url())
                .exec(pod, argv, &streams)
                .map_err(kube::Error::BuildRequest)?;
            optional(self.client.connect(request).await)
        };
        self.call(connecting).await
    }
}
