//! `arq-gateway backup` and `restore`, from the config to the removal of their last helper.

use std::path::Path;
use std::time::Duration;

use anyhow::{anyhow, ensure};
use tokio::signal::unix::{SignalKind, signal};

use super::backend;
use crate::backup::{Restoring, Saving, refuse_if_restoring};
use crate::config::{Config, LiveConfig};
use crate::runtime::Tasks;
use crate::sandbox::Sandboxes;
use crate::store::state_dir::StateDir;
use crate::team::with_stored_roster;

/// How long helpers have to go, and a paused service to be resumed.
const CLEANUP_TIMEOUT: Duration = Duration::from_secs(60);

pub async fn back_up(config_file: &Path, folder: &Path) -> anyhow::Result<()> {
    let mut config = with_stored_roster(Config::load(config_file)?)?;
    let config_files = config
        .paths()
        .map(|it| it.clone())
        .chain([config_file.into()])
        .collect();
    let (live, tasks) = (LiveConfig::new(config), Tasks::default());
    let config = &*live.get();
    let state_dir = &config.state_dir;
    refuse_if_restoring(state_dir)?;
    ensure!(
        state_dir.join("format").exists(),
        "no gateway has run in the state_dir {}",
        state_dir.display()
    );
    let state = &StateDir::open(state_dir)?;
    let instance = config
        .instance
        .clone()
        .map_or_else(|| state.instance(), Ok)?;
    let backend = backend::choose(config, instance.clone(), None);
    let sandboxes = &*Sandboxes::new(&backend, Vec::new(), live.clone(), state, tasks.clone())?;
    let saving = Saving {
        config,
        config_files,
        state,
        instance,
        sandboxes,
    };
    with_cleanup(&tasks, saving.run(folder)).await
}

pub async fn restore(config_file: &Path, folder: &Path) -> anyhow::Result<()> {
    let (live, tasks) = (
        LiveConfig::new(Config::load(config_file)?),
        Tasks::default(),
    );
    let config = live.get();
    let restoring = Restoring::begin(&config, folder)?;
    let backend = backend::choose(&config, restoring.instance.clone(), None);
    let working = async {
        let (state, _sole_use) = restoring.restore_state(&*backend.engine).await?;
        let sandboxes = Sandboxes::new(&backend, Vec::new(), live.clone(), &state, tasks.clone())?;
        restoring.restore_sandboxes(&sandboxes).await
    };
    with_cleanup(&tasks, working).await
}

async fn with_cleanup(
    tasks: &Tasks,
    work: impl Future<Output = anyhow::Result<()>>,
) -> anyhow::Result<()> {
    let (mut terminate, mut interrupt) = (
        signal(SignalKind::terminate())?,
        signal(SignalKind::interrupt())?,
    );
    let outcome = tokio::select! {
        outcome = work => outcome,
        _ = terminate.recv() => Err(anyhow!("interrupted")),
        _ = interrupt.recv() => Err(anyhow!("interrupted")),
    };
    tasks.shut_down(CLEANUP_TIMEOUT).await;
    outcome
}
