//! Calls a user's own webhook for each new item of their inbox.

mod message;
mod service;
mod settings;

pub use service::Notifier;
pub use settings::{Settings, Style};
