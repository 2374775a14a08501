//! One file for each command, or family of commands: its arguments, its work and its view.

mod allow_refused;
pub mod egress;
pub mod fork;
pub mod grants;
pub mod help;
pub mod inspect;
pub mod log;
pub mod ls;
mod main_terminal;
pub mod new;
pub mod peek;
pub mod preview;
pub mod profiles;
pub mod recordings;
pub mod rm;
mod scope;
pub mod secret;
pub mod send;
pub mod services;
pub mod setup;
pub mod start;
pub mod stop;
mod summary;
pub mod watch;
