//! What a `runtime` other than the usual needs: a trial, its arguments, and names for its failures.

use std::time::Duration;

use futures_util::StreamExt;
use tokio::time::timeout;

use super::helper::{Helper, Helpers};
use super::objects::Objects;
use crate::engine::EngineError;
use crate::engine::labels::{Naming, ROLE, role};
use crate::model::error::Error;
use crate::model::names::SandboxId;

/// How long the engine may take to notice that a runtime has died.
const DEATH_DELAY: Duration = Duration::from_secs(1);
/// The status of a Go program that cannot go on, as gVisor cannot once it is refused a thread.
const GO_FATAL: i64 = 2;
/// Debian's gVisor starts nothing without this.
const NO_NETWORK: &str = "--network=none";
/// Without this, gVisor keeps a writable root in a layer of its own, which a stop throws away.
const NO_OVERLAY: &str = "--overlay2=none";

/// The arguments that the engine gives `runtime`, if that is gVisor.
async fn gvisor_arguments(
    objects: &Objects,
    runtime: &str,
) -> Result<Option<Vec<String>>, EngineError> {
    let client = &objects.client;
    let known = client.call(client.api()?.info()).await?.runtimes;
    let Some(found) = known.and_then(|mut known| known.remove(runtime)) else {
        let error = Error::invalid(format!("the engine has no runtime {runtime}"));
        let hint = "install it and add it to daemon.json, or correct the profile's `runtime`";
        return Err(error.with_hint(hint).into());
    };
    let is_gvisor = found.path.is_some_and(|path| path.ends_with("runsc"));
    Ok(is_gvisor.then(|| found.runtime_args.unwrap_or_default()))
}

fn lacks(arguments: &Option<Vec<String>>, wanted: &str) -> bool {
    (arguments.as_ref()).is_some_and(|all| !all.join("=").contains(wanted))
}

fn add(argument: &str) -> String {
    format!("add \"{argument}\" to its `runtimeArgs` in daemon.json, and restart the engine")
}

/// Starts a container that has only the guest.
pub async fn check(objects: &Objects, runtime: &str) -> Result<(), EngineError> {
    let arguments = gvisor_arguments(objects, runtime).await?;
    let mut labels = objects.names.own_label();
    labels.insert(ROLE.into(), role::HELPER.into());
    let helpers = Helpers {
        objects,
        prefix: format!("arq-{}-runtime", objects.names.instance()),
        labels,
        image: None,
        runtime: Some(runtime),
        arguments: vec!["usage".into()],
        disk: None,
    };
    let start = async |helper: Helper<'_>| {
        helper.upload_guest(objects.guest).await?;
        helper.run(0).await
    };
    let Err(cause) = helpers.with(Vec::new(), start).await else {
        return Ok(());
    };
    let message = format!(
        "the runtime {runtime} cannot start a container ({:.300})",
        cause.to_string()
    );
    let hint = match lacks(&arguments, NO_NETWORK) {
        true => add(NO_NETWORK),
        false => "see the engine's log".into(),
    };
    Err(Error::invalid(message).with_hint(hint).into())
}

/// Fails with the limit that has just ended a sandbox. A runtime with a kernel of its own dies whole
/// at a limit, where the host's kernel would fail one process.
pub async fn check_limits(objects: &Objects, sandbox: &SandboxId) -> Result<(), EngineError> {
    let client = &objects.client;
    let name = objects.names.container_name(sandbox);
    let _ = timeout(
        DEATH_DELAY,
        client.api()?.wait_container(&name, None).next(),
    )
    .await;
    let container = objects.container(sandbox).await?.unwrap_or_default();
    let runtime = container.host_config.and_then(|it| it.runtime);
    if client
        .capabilities()
        .await?
        .uses_host_kernel(runtime.as_deref())
    {
        return Ok(());
    }
    let state = container.state.unwrap_or_default();
    let cause = match (state.running, state.oom_killed, state.exit_code) {
        (Some(false), Some(true), _) => "it reached its `memory`",
        (Some(false), _, Some(GO_FATAL)) => "its runtime gave up, as gVisor does at `pids`",
        _ => return Ok(()),
    };
    let error = Error::limit(format!("the sandbox stopped: {cause}"));
    Err(error.with_hint("connect again to start it").into())
}

/// For a profile whose root is writable.
pub async fn advise(objects: &Objects, runtime: &str) -> Result<Option<String>, EngineError> {
    let arguments = gvisor_arguments(objects, runtime).await?;
    let advice = || {
        format!(
            "{runtime} loses a writable root at each stop; {}",
            add(NO_OVERLAY)
        )
    };
    Ok(lacks(&arguments, NO_OVERLAY).then(advice))
}
