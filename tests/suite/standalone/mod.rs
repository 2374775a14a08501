//! Claims about the gateway that need no engine.

mod algorithms;
mod certificates;
mod commands;
mod config_errors;
mod control_errors;
mod engine_keys;
mod eviction;
mod host_key;
mod key_files;
mod key_options;
mod key_types;
mod limits;
mod raw_peer;
mod reference;
mod revocation;
