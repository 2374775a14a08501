//! What the credential proxy does for a model's API: it reads a request before that is sent, holds it
//! to the budgets, and counts the tokens of the reply as that passes.

mod admission;
mod meter;
mod reply;
mod request;

pub use admission::{Admitted, Metering};
