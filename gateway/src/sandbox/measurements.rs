//! Bounds how often a sandbox's disk use is measured.
//!
//! On Docker each measurement starts a helper container. A client that polls would keep the engine
//! busy with those, and everyone's sessions pass through the engine.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::sleep;

use crate::engine::DiskUse;
use crate::model::names::{SandboxId, UserName};
use crate::runtime::{SingleFlight, TokenBucket};

/// How many new figures a caller gets for one sandbox in a burst, and then in each [`PERIOD`].
const BURST: u32 = 4;
const PERIOD: Duration = Duration::from_secs(60);
/// Comes before a repeated figure, so that a client's loop spins no faster than with new ones.
const REPEAT_DELAY: Duration = Duration::from_secs(1);

/// By caller too, so that an admin never joins one that waits in its owner's share.
type Key = (UserName, SandboxId);

struct Recent {
    rate: TokenBucket,
    figure: Option<DiskUse>,
}

#[derive(Default)]
pub struct Measurements {
    running: SingleFlight<Key, Option<DiskUse>>,
    recent: Arc<Mutex<HashMap<Key, Recent>>>,
}

impl Measurements {
    /// The result of `measuring`, or of one that is under way. Past the rate, the last figure.
    pub async fn run(
        &self,
        key: Key,
        measuring: impl Future<Output = Option<DiskUse>> + Send + 'static,
    ) -> Option<DiskUse> {
        let (recent, own_key) = (self.recent.clone(), key.clone());
        let answering = async move {
            let repeated = figure_to_repeat(&mut recent.lock(), &own_key);
            if repeated.is_some() {
                sleep(REPEAT_DELAY).await;
                return repeated;
            }
            let figure = measuring.await;
            if let Some(entry) = recent.lock().get_mut(&own_key) {
                entry.figure = figure;
            }
            figure
        };
        self.running.run(key, answering).await
    }
}

/// `None` if it is time to measure, or if the last attempt left no figure.
fn figure_to_repeat(recent: &mut HashMap<Key, Recent>, key: &Key) -> Option<DiskUse> {
    recent.retain(|_, entry| !entry.rate.is_full());
    let entry = recent.entry(key.clone()).or_insert_with(|| Recent {
        rate: TokenBucket::new(BURST, PERIOD),
        figure: None,
    });
    let is_due = entry.rate.try_take();
    entry.figure.filter(|_| !is_due)
}
