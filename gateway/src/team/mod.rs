//! Running the gateway for a team, with nothing but `ssh`: users, keys, shares and reloads.
//!
//! Each change goes through `store`, which writes the roster and then puts it in force.

mod client_config;
mod departure;
mod keys;
mod reload;
pub mod reload_socket;
mod sharing;
mod store;
mod users;

pub use client_config::ClientConfig;
pub use departure::Departures;
pub use reload::{Reloaded, Reloader};
pub use store::{Team, with_stored_roster};
