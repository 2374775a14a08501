//! The `[audit]` table: how much of the record is kept, and what a failure to write it means.

use std::time::Duration;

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
