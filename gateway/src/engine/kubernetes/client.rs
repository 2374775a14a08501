//! Makes the API server's client, from a kubeconfig or from the Pod's service account.

use std::path::{Path, PathBuf};
use std::time::Duration;

use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use kube::client::ConfigExt;
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};
use tokio::runtime::Handle;
use tower::{BoxError, ServiceBuilder};

use crate::model::error::Error;

/// How often TCP probes an idle connection. That finds a peer which has vanished, and keeps a load
/// balancer from dropping the connection.
pub const KEEPALIVE: Duration = Duration::from_secs(15);

/// Returns the client and the server's address. It makes no request.
pub async fn open(kubeconfig: Option<PathBuf>) -> Result<(Client, String), Error> {
    // kube reads certificates and tokens from disk, and may run a credential plugin.
    let opening = tokio::task::spawn_blocking(move || {
        let config = match kubeconfig {
            Some(file) => from_file(&file)?,
            None => from_service_account()?,
        };
        let client = client(&config).map_err(|error| {
            Error::invalid(format!("cannot use the cluster's credentials ({error})"))
                .with_hint("have the operator correct them")
        })?;
        let address = config.cluster_url.to_string();
        Ok((client, address.trim_end_matches('/').into()))
    });
    opening.await.map_err(Error::internal)?
}

fn from_service_account() -> Result<Config, Error> {
    Config::incluster().map_err(|error| {
        let message = format!("the gateway is not in a Pod with a service account ({error})");
        Error::invalid(message).with_hint("deploy it in the cluster, or set `engine.kubeconfig`")
    })
}

fn from_file(file: &Path) -> Result<Config, Error> {
    let options = KubeConfigOptions::default();
    let config = Kubeconfig::read_from(file).and_then(|kubeconfig| {
        Handle::current().block_on(Config::from_custom_kubeconfig(kubeconfig, &options))
    });
    config.map_err(|error| {
        // Only the summary is shown, as a parser's details may quote the file's credentials.
        let details = error.to_string();
        let summary = details.split([':', '\n']).next().unwrap_or_default();
        Error::invalid(format!("cannot use {} ({summary})", file.display()))
            .with_hint("correct `engine.kubeconfig`")
    })
}

/// Like kube's own client, but without Nagle's algorithm, which would hold keystrokes back.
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
