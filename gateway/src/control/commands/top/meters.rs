//! How much processor and memory each running sandbox uses.

use std::collections::HashMap;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::{Instant, timeout};

use crate::guest::Load;
use crate::model::names::SandboxId;
use crate::sandbox::{Sandbox, Sandboxes};

const ANSWER_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
pub struct Reading {
    at: Instant,
    load: Load,
    /// In percent of one processor, since the reading before.
    pub processor: Option<u64>,
}

impl Reading {
    pub fn memory(&self) -> u64 {
        self.load.memory
    }
}

pub type Readings = HashMap<SandboxId, Reading>;

/// A guest that is slow or too old has none.
pub async fn read(sandboxes: &Sandboxes, own: &[Sandbox], earlier: &Readings) -> Readings {
    let readings = own.iter().map(|sandbox| async {
        let asking = async { sandboxes.link_of(sandbox).await?.load().await.ok() };
        let load = timeout(ANSWER_TIMEOUT, asking).await.ok()??;
        let at = Instant::now();
        let processor = earlier.get(&sandbox.meta.id).map(|it| {
            let used = load.processor.saturating_sub(it.load.processor);
            (100.0 * used.div_duration_f64(at - it.at)).min(9999.0) as u64
        });
        Some((
            sandbox.meta.id.clone(),
            Reading {
                at,
                load,
                processor,
            },
        ))
    });
    join_all(readings).await.into_iter().flatten().collect()
}
