//! The only place that picks an engine.

use crate::config::{Config, EngineKind, LinkChoice};
use crate::engine::Backend;
use crate::engine::docker::Docker;
use crate::engine::kubernetes::Kubernetes;
use crate::guest::{GUEST, GUEST_HASH};
use crate::model::names::Instance;
use crate::store::state_dir::LINKS;

/// Makes no connection: each engine is first reached when it is first asked for something.
///
/// Without a `link_secret`, Pods are reached only through the API server.
pub fn choose(config: &Config, instance: Instance, link_secret: Option<&[u8]>) -> Backend {
    let timeout = config.limits.engine_timeout.0;
    match config.engine.kind {
        EngineKind::Docker => {
            let links =
                (config.engine.link == LinkChoice::Auto).then(|| config.state_dir.join(LINKS));
            Docker::new(config.engine.host.clone(), timeout, instance, GUEST, links).into()
        }
        EngineKind::Kubernetes => {
            let settings = config.engine.clone();
            let port = config.listen.0.port();
            Kubernetes::new(
                settings,
                timeout,
                instance,
                port,
                GUEST,
                &GUEST_HASH,
                link_secret,
            )
            .into()
        }
    }
}
