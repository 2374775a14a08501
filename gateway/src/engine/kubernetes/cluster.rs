//! The connection to the API server, and calls to it within a deadline.

use std::str::FromStr;
use std::time::Duration;

use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use kube::api::{
    ApiResource, AttachParams, DeleteParams, DynamicObject, GroupVersionKind, ListParams,
    PostParams,
};
use kube::client::{ConfigExt, Connection};
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Api, Client, Config};
use serde_json::Value;
use tower::{BoxError, ServiceBuilder};

use crate::config::EngineSettings;
use crate::engine::EngineError;

/// Finds a link whose other end has vanished, and keeps load balancers from dropping an idle one.
const KEEPALIVE: Duration = Duration::from_secs(15);

pub type Object = DynamicObject;

#[derive(Clone, Copy)]
pub enum Kind {
    Pod,
    Claim,
    Event,
}

pub struct Cluster {
    client: Client,
    address: String,
    namespace: String,
    timeout: Duration,
    /// The image that brings the guest.
    pub gateway_image: String,
}

async fn configuration(settings: &EngineSettings) -> Result<Config, String> {
    let Some(file) = &settings.kubeconfig else {
        return Config::incluster().map_err(|error| {
            format!("the gateway is not in a Pod with a service account ({error}); deploy it in the cluster, or set `engine.kubeconfig`")
        });
    };
    let reading = async {
        Config::from_custom_kubeconfig(Kubeconfig::read_from(file)?, &KubeConfigOptions::default())
            .await
    };
    // A parser's message may quote the file, which holds credentials.
    reading.await.map_err(|error| {
        let cause = error.to_string();
        let cause = cause.split([':', '\n']).next().unwrap_or_default();
        format!(
            "cannot use {} ({cause}); correct `engine.kubeconfig`",
            file.display()
        )
    })
}

/// kube's own client leaves Nagle's algorithm on, which would hold keystrokes back.
fn client(config: &Config) -> Result<Client, kube::Error> {
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_keepalive(Some(KEEPALIVE));
    tcp.set_keepalive_interval(Some(KEEPALIVE));
    tcp.set_keepalive_retries(Some(3));
    let http = hyper_util::client::legacy::Client::builder(TokioExecutor::new())
        .pool_timer(TokioTimer::new())
        .pool_max_idle_per_host(8)
        .build(config.rustls_https_connector_with_connector(tcp)?);
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .map_err(BoxError::from)
        .service(http);
    Ok(Client::new(service, &config.default_namespace))
}

impl Cluster {
    pub async fn connect(
        settings: &EngineSettings,
        timeout: Duration,
    ) -> Result<Self, EngineError> {
        let config = configuration(settings).await.map_err(EngineError::failed)?;
        let client = client(&config).map_err(|error| {
            EngineError::failed(format!(
                "cannot use the cluster's credentials ({error}); have the operator correct them"
            ))
        })?;
        let mut cluster = Self {
            client,
            address: config.cluster_url.to_string().trim_end_matches('/').into(),
            namespace: settings
                .namespace
                .as_ref()
                .map_or(config.default_namespace, ToString::to_string),
            timeout,
            gateway_image: settings.gateway_image.as_deref().unwrap_or_default().into(),
        };
        if settings.gateway_image.is_none() {
            cluster.gateway_image = cluster.own_pod("/spec/containers/0/image").await?;
        }
        Ok(cluster)
    }

    /// A field of the gateway's own Pod, by its JSON pointer.
    pub async fn own_pod<T: FromStr>(&self, field: &str) -> Result<T, EngineError> {
        let name = rustix::system::uname()
            .nodename()
            .to_string_lossy()
            .into_owned();
        let pods = self.api_in(self.client.default_namespace(), Kind::Pod);
        let pod = self.call_optional("NotFound", pods.get(&name)).await?;
        let value = pod.and_then(|pod| pod.data.pointer(field)?.as_str()?.parse().ok());
        value.ok_or_else(|| {
            EngineError::failed(format!(
                "the gateway cannot find its own Pod as {name}; try again, and leave its hostname as Kubernetes sets it"
            ))
        })
    }

    fn api(&self, kind: Kind) -> Api<Object> {
        self.api_in(&self.namespace, kind)
    }

    fn api_in(&self, namespace: &str, kind: Kind) -> Api<Object> {
        let kind = match kind {
            Kind::Pod => "Pod",
            Kind::Claim => "PersistentVolumeClaim",
            Kind::Event => "Event",
        };
        let resource = ApiResource::from_gvk(&GroupVersionKind::gvk("", "v1", kind));
        Api::namespaced_with(self.client.clone(), namespace, &resource)
    }

    pub fn unreachable(&self, cause: impl ToString) -> EngineError {
        EngineError::Unreachable {
            host: self.address.clone(),
            cause: cause.to_string(),
        }
    }

    /// `None` if the server gives the reason `excused`.
    async fn call_optional<T>(
        &self,
        ignored_reason: &str,
        call_optional: impl Future<Output = Result<T, kube::Error>>,
    ) -> Result<Option<T>, EngineError> {
        match tokio::time::timeout(self.timeout, call_optional).await {
            Ok(Ok(answer)) => Ok(Some(answer)),
            Ok(Err(kube::Error::Api(status))) if status.reason == ignored_reason => Ok(None),
            Ok(Err(kube::Error::Api(status))) if matches!(status.code, 429 | 502..=504) => {
                Err(self.unreachable(status.message))
            }
            Ok(Err(kube::Error::Api(status))) => Err(EngineError::failed(format!(
                "the cluster refused ({:.600}); ask the gateway's operator",
                status.message
            ))),
            Ok(Err(error)) => Err(self.unreachable(anyhow::Error::new(error).root_cause())),
            Err(_) => Err(self.unreachable("it did not answer in time")),
        }
    }

    async fn call<T>(
        &self,
        call_optional: impl Future<Output = Result<T, kube::Error>>,
    ) -> Result<T, EngineError> {
        let answer = self.call_optional("never", call_optional).await?;
        answer.ok_or_else(|| self.unreachable("it gave no answer"))
    }

    pub async fn describe(&self) -> Result<String, EngineError> {
        let version = self
            .call(self.client.apiserver_version())
            .await?
            .git_version;
        Ok(format!(
            "Kubernetes {version} at {}, namespace {}",
            self.address, self.namespace
        ))
    }

    pub async fn get(&self, kind: Kind, name: &str) -> Result<Option<Object>, EngineError> {
        self.call_optional("NotFound", self.api(kind).get(name))
            .await
    }

    pub async fn list(&self, kind: Kind, labels: &str) -> Result<Vec<Object>, EngineError> {
        let wanted = ListParams::default().labels(labels);
        Ok(self.call(self.api(kind).list(&wanted)).await?.items)
    }

    pub async fn events(&self, metadata: &Object) -> Result<Vec<Object>, EngineError> {
        let uid = metadata.metadata.uid.as_deref().unwrap_or_default();
        let wanted = ListParams::default().fields(&format!("involvedObject.uid={uid}"));
        Ok(self.call(self.api(Kind::Event).list(&wanted)).await?.items)
    }

    /// False if there is one of that name already.
    pub async fn create(
        &self,
        kind: Kind,
        manifest: Value,
        dry_run: bool,
    ) -> Result<bool, EngineError> {
        let object = serde_json::from_value(manifest)
            .map_err(|error| EngineError::failed(error.to_string()))?;
        let how = PostParams {
            dry_run,
            ..PostParams::default()
        };
        Ok(self
            .call_optional("AlreadyExists", self.api(kind).create(&how, &object))
            .await?
            .is_some())
    }

    /// False if there was none. It may linger for a while.
    pub async fn delete(&self, kind: Kind, name: &str) -> Result<bool, EngineError> {
        let how = DeleteParams::default();
        Ok(self
            .call_optional("NotFound", self.api(kind).delete(name, &how))
            .await?
            .is_some())
    }

    /// `None` if there is no such Pod.
    pub async fn exec(
        &self,
        pod: &str,
        container: &str,
        argv: Vec<String>,
    ) -> Result<Option<Connection>, EngineError> {
        let streams = AttachParams::default().container(container).stdin(true);
        let connecting = async {
            let request = kube::core::Request::new(self.api(Kind::Pod).resource_url())
                .exec(pod, argv, &streams);
            self.client
                .connect(request.map_err(kube::Error::BuildRequest)?)
                .await
        };
        self.call_optional("NotFound", connecting).await
    }
}
