//! The `[audit]` table: how much of the record is kept, and what a failure to write it means.

use std::time::{Duration, SystemTime};

use serde::Deserialize;

use super::units::{Period, Size};

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct AuditSettings {
    pub file_size: Size,
    pub max_size: Size,
    pub keep: Period,
    pub on_failure: OnFailure,
    pub recording_size: Size,
    pub recordings_size: Size,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum OnFailure {
    Continue,
    Refuse,
}

impl AuditSettings {
    /// The size at which the log is rotated. Only rotated files are shared out fairly, so at least
    /// half of `max_size` is left for them.
    pub fn rotation_size(&self) -> u64 {
        self.file_size.0.min(self.max_size.0 / 2)
    }

    /// Whether a file that was last written at `modified` is older than `keep`.
    pub fn has_expired(&self, modified: SystemTime) -> bool {
        modified.elapsed().is_ok_and(|age| age > self.keep.0)
    }
}

impl Default for AuditSettings {
    fn default() -> Self {
        Self {
            file_size: Size(64 << 20),
            max_size: Size(1 << 30),
            keep: Period(Duration::from_secs(90 * 86_400)),
            on_failure: OnFailure::Continue,
            recording_size: Size(64 << 20),
            recordings_size: Size(4 << 30),
        }
    }
}
