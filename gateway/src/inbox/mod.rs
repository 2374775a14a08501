//! What needs each user, and the last known state of each agent. Both outlast the gateway.

mod answers;
mod item;
mod record;
mod service;
mod tracker;

pub use item::{Item, ItemView, Matter};
pub use service::Inbox;
pub use tracker::Tracker;
