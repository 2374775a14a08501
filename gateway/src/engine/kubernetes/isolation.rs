//! Checks that the NetworkPolicy cuts a Pod off, and deletes each Pod of which that cannot be shown.
//!
//! The guest tries to connect to the gateway's SSH port, which the cluster must leave open to others.
//! A port of the check's own could be shut by some firewall, and so pass for a policy.
//!
//! A new Pod runs that probe itself, before any command of its user's. It takes a second. So where a
//! node has lately passed it, a shorter one is enough, which an init container runs while the kubelet idles.
//!
//! A Pod that an earlier gateway started may hold programs that kill the probe or forge its answer, so
//! a canary on the same node runs it instead.

use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::time::Duration;

use arq_wire::pod::{CUT_OFF, REACHED};
use k8s_openapi::api::core::v1::Pod;
use lru::LruCache;
use parking_lot::Mutex;
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep, timeout};

use super::cluster::Cluster;
use super::manifests::{self, CanarySize, INIT_VOLUMES, PodManifests};
use super::pods::{PodRunner, Until};
use super::{exec, status};
use crate::engine::EngineError;
use crate::model::digest;
use crate::model::error::Error;
use crate::runtime::Share;

/// The pause before a Pod that still has a network is probed again.
const PROBE_INTERVAL: Duration = Duration::from_millis(500);
/// The pause after a canary that gave no verdict.
const CANARY_INTERVAL: Duration = Duration::from_secs(2);
/// How long canaries are tried for a Pod whose time ran out while it waited for its turn. A quota
/// takes a moment to count a Pod that was stopped as gone.
const MIN_CANARY_TIME: Duration = Duration::from_secs(10);
/// For how long after a whole probe a node's new Pods may pass by the short one. That comes so early
/// that a slow network could pass for a policy, so it must not go on by itself.
const PROOF_LIFETIME: Duration = Duration::from_secs(600);
/// How many Pods, and how many nodes, are remembered. One that is forgotten is checked again.
const MAX_REMEMBERED: NonZeroUsize = NonZeroUsize::new(4096).unwrap();

#[derive(Clone, Copy, PartialEq)]
enum Verdict {
    CutOff,
    Reached,
}

/// Stands for a node and a RuntimeClass, which together decide how a Pod joins the network.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Placement(String);

impl Placement {
    fn of(pod: &Pod) -> Self {
        let spec = pod.spec.as_ref();
        let runtime = spec.and_then(|spec| spec.runtime_class_name.as_deref());
        let parts = [status::node(pod), runtime].map(Option::unwrap_or_default);
        Self(digest::short(parts))
    }
}

pub struct NetworkCheck {
    runner: PodRunner,
    manifests: PodManifests,
    /// The gateway's SSH port.
    port: u16,
    /// The UIDs of the Pods that have passed.
    passed: Mutex<LruCache<Option<String>, ()>>,
    /// What a canary or a new Pod last found.
    verdicts: Mutex<LruCache<Placement, Verdict>>,
    /// When a new Pod last passed the whole probe.
    proven_at: Mutex<LruCache<Placement, Instant>>,
    /// Lets one canary run at a time, whose verdict then serves every Pod that waits.
    canaries: Share<Placement>,
}

fn unenforced() -> EngineError {
    Error::unavailable("the cluster does not enforce the NetworkPolicy that cuts sandboxes off")
        .with_hint(
            "the operator must apply it with a network plugin that does, \
             or set allow_unenforced_network_policy",
        )
        .into()
}

impl NetworkCheck {
    pub fn new(runner: PodRunner, manifests: PodManifests, port: u16) -> Self {
        Self {
            runner,
            manifests,
            port,
            passed: Mutex::new(LruCache::new(MAX_REMEMBERED)),
            verdicts: Mutex::new(LruCache::new(MAX_REMEMBERED)),
            proven_at: Mutex::new(LruCache::new(MAX_REMEMBERED)),
            canaries: Share::new(1),
        }
    }

    fn cluster(&self) -> &Cluster {
        &self.runner.cluster
    }

    fn is_needed(&self, pod: &Pod) -> bool {
        !self.manifests.settings.allow_unenforced_network_policy
            && self.passed.lock().get(&pod.metadata.uid).is_none()
    }

    /// An address that a Pod reaches only until its NetworkPolicy is in force, unless that goes unchecked.
    pub async fn forbidden_address(&self) -> Result<Option<String>, EngineError> {
        if self.manifests.settings.allow_unenforced_network_policy {
            return Ok(None);
        }
        Ok(Some(self.target().await?.to_string()))
    }

    /// Checks a Pod in which nothing of its user's has run yet. The caller deletes one that fails.
    pub async fn check_new(&self, pod: &Pod) -> Result<(), EngineError> {
        if !self.is_needed(pod) {
            return Ok(());
        }
        if !self.has_passed_early(pod) {
            let placement = Placement::of(pod);
            if self.probe(status::name(pod)).await? == Verdict::Reached {
                // The policy may only be late for this Pod, which is too little to condemn its neighbours.
                self.verdicts.lock().pop(&placement);
                self.proven_at.lock().pop(&placement);
                return Err(unenforced());
            }
            self.proven_at.lock().put(placement.clone(), Instant::now());
            self.verdicts.lock().put(placement, Verdict::CutOff);
        }
        self.passed.lock().put(pod.metadata.uid.clone(), ());
        Ok(())
    }

    /// Whether a new Pod was cut off as it was furnished, where others have been cut off too.
    fn has_passed_early(&self, pod: &Pod) -> bool {
        let report = status::message_of(pod, INIT_VOLUMES).and_then(|it| it.lines().last());
        report == Some(CUT_OFF)
            && (self.proven_at.lock().get(&Placement::of(pod)))
                .is_some_and(|it| it.elapsed() < PROOF_LIFETIME)
    }

    /// Checks a Pod that may be in use, unless it has passed before. Deletes it if it fails.
    ///
    /// Only an outage of the API server leaves it undecided, and the gateway then keeps trying.
    pub async fn check_running(&self, pod: &Pod) -> Result<(), EngineError> {
        if !self.is_needed(pod) {
            return Ok(());
        }
        let name = status::name(pod);
        // The Pod's own answer can count only against it. It shows a policy that exempts this Pod.
        if self.verdict_of_placement(pod).await? == Verdict::Reached
            || matches!(self.probe(name).await, Ok(Verdict::Reached))
        {
            self.cluster().delete::<Pod>(name).await?;
            return Err(unenforced());
        }
        self.passed.lock().put(pod.metadata.uid.clone(), ());
        Ok(())
    }

    /// What holds where `pod` is placed. Deletes `pod` if no canary can tell.
    async fn verdict_of_placement(&self, pod: &Pod) -> Result<Verdict, EngineError> {
        let began = Instant::now();
        let placement = Placement::of(pod);
        let _turn = self.canaries.acquire(&placement).await;
        let allowed = self.runner.start_timeout.0;
        let allowed = allowed.max(began.elapsed() + MIN_CANARY_TIME);
        let canary = format!("arq-{}-canary-{}", self.manifests.instance, placement.0);
        let mut size = CanarySize::RequestsNothing;
        let cause = loop {
            if let Some(verdict) = self.verdicts.lock().get(&placement) {
                return Ok(*verdict);
            }
            let cause = match self.run_canary(&canary, pod, size).await {
                Ok(verdict) => {
                    self.verdicts.lock().put(placement, verdict);
                    return Ok(verdict);
                }
                Err(outage @ EngineError::Unreachable { .. }) => return Err(outage),
                Err(cause) => cause,
            };
            size = match size {
                CanarySize::RequestsNothing => CanarySize::AsTheSandbox,
                CanarySize::AsTheSandbox if began.elapsed() >= allowed => break cause,
                CanarySize::AsTheSandbox => CanarySize::RequestsNothing,
            };
            sleep(CANARY_INTERVAL).await;
        };
        // The turn is held until the Pod is gone, so that the next one's canary finds its room free.
        let name = status::name(pod);
        self.cluster().delete_and_wait::<Pod>(name).await?;
        let message =
            format!("the Pod {name} was stopped, as its network cannot be checked ({cause})");
        let error = Error::unavailable(message).with_hint("connect again to start it");
        Err(error.into())
    }

    async fn run_canary(
        &self,
        name: &str,
        like: &Pod,
        size: CanarySize,
    ) -> Result<Verdict, EngineError> {
        let manifest = manifests::canary(&self.manifests, name, like, size);
        self.runner.run(&manifest, Until::Running).await??;
        let verdict = self.probe(name).await;
        // One that stays ends by its deadline, and the next gateway removes it.
        let _ = self.cluster().delete::<Pod>(name).await;
        verdict
    }

    /// Has the guest in a Pod try the gateway's port, for a while, as a policy may come late.
    async fn probe(&self, pod: &str) -> Result<Verdict, EngineError> {
        let began = Instant::now();
        let target = self.target().await?.to_string();
        loop {
            let printed = exec::run_guest(self.cluster(), pod, &["probe", &target], &[]).await?;
            match printed.as_str() {
                CUT_OFF => return Ok(Verdict::CutOff),
                REACHED if began.elapsed() < self.cluster().timeout / 2 => {
                    sleep(PROBE_INTERVAL).await
                }
                REACHED => return Ok(Verdict::Reached),
                other => {
                    let message =
                        format!("cannot check the network of the Pod {pod} ({other:.200})");
                    return Err(Error::unavailable(message).with_hint("try again").into());
                }
            }
        }
    }

    /// The gateway's address in the cluster. Fails unless it answers, since silence would prove nothing.
    async fn target(&self) -> Result<SocketAddr, EngineError> {
        let cluster = self.cluster();
        let ip = cluster
            .own_pod(|pod| pod.status?.pod_ip?.parse().ok())
            .await?;
        let target = SocketAddr::new(ip, self.port);
        if let Ok(Ok(_)) = timeout(cluster.timeout, TcpStream::connect(target)).await {
            return Ok(target);
        }
        let message = "the gateway does not listen on its Pod's address, so it cannot check the NetworkPolicy";
        let error = Error::invalid(message).with_hint("the operator must correct `listen`");
        Err(error.into())
    }
}
