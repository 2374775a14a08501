//! How work is owned and bounded: background tasks, disk I/O, and each user's share.

mod disk;
mod fair_queue;
mod lanes;
mod pace;
mod share;
mod single_flight;
mod tasks;
mod timings;
mod token_bucket;

pub use disk::DiskQueue;
pub use fair_queue::FairQueue;
pub use lanes::{Lanes, STACK_SIZE};
pub use pace::Pace;
pub use share::{Share, ShareGuard};
pub use single_flight::SingleFlight;
pub use tasks::Tasks;
pub use timings::Step;
pub use token_bucket::TokenBucket;
