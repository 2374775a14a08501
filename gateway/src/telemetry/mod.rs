//! What an operator watches: the log and the metrics.

mod log_queue;
pub mod logging;
pub mod metrics;
