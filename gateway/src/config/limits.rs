//! The `[limits]` table: caps and deadlines.

use std::num::NonZeroUsize;
use std::time::Duration;

use serde::Deserialize;

use super::units::{Period, Size};

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Limits {
    pub max_connections: NonZeroUsize,
    pub max_connections_per_user: NonZeroUsize,
    pub max_logins: NonZeroUsize,
    pub max_logins_per_address: NonZeroUsize,
    pub max_channels: NonZeroUsize,
    pub max_channels_per_user: NonZeroUsize,
    pub max_terminals_per_user: NonZeroUsize,
    pub max_spent_channels: NonZeroUsize,
    pub max_spooled_input: Size,
    pub max_checkpoint_size_per_user: Size,
    pub min_free_disk: Size,
    pub max_egress_connections: NonZeroUsize,
    pub egress_header_timeout: Period,
    pub egress_idle_timeout: Period,
    pub login_timeout: Period,
    pub keepalive_interval: Period,
    pub keepalive_count: NonZeroUsize,
    pub shutdown_timeout: Period,
    pub engine_timeout: Period,
    pub guest_timeout: Period,
}

impl Default for Limits {
    fn default() -> Self {
        let count = |n| NonZeroUsize::new(n).unwrap_or(NonZeroUsize::MIN);
        let seconds = |n| Period(Duration::from_secs(n));
        Self {
            max_connections: count(8192),
            max_connections_per_user: count(2048),
            max_logins: count(1024),
            max_logins_per_address: count(128),
            max_channels: count(1024),
            max_channels_per_user: count(8192),
            max_terminals_per_user: count(1024),
            max_spent_channels: count(50_000),
            max_spooled_input: Size(1 << 30),
            max_checkpoint_size_per_user: Size(50 << 30),
            min_free_disk: Size(1 << 30),
            max_egress_connections: count(128),
            egress_header_timeout: seconds(30),
            egress_idle_timeout: seconds(900),
            login_timeout: seconds(30),
            keepalive_interval: seconds(30),
            keepalive_count: count(4),
            shutdown_timeout: seconds(5),
            engine_timeout: seconds(30),
            guest_timeout: seconds(30),
        }
    }
}

impl Limits {
    /// How long a peer may be silent, or refuse to read, before it counts as dead.
    pub fn dead_after(&self) -> Duration {
        let count = self.keepalive_count.get().min(1000) as u32;
        self.keepalive_interval.0 * (count + 2)
    }
}
