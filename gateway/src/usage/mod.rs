//! What has been spent at model APIs, by user, sandbox and model, and whether a budget allows more.

mod budget;
mod files;
mod ledger;
mod tokens;

pub use budget::{Limits, Spent};
pub use ledger::Ledger;
pub use tokens::Tokens;
