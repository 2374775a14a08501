//! What an operator watches: the log and the metrics.

pub mod logging;
pub mod metrics;
