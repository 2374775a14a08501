//! Serves a sandbox's web server at a host name that starts with a random token.

mod port;
mod rewrite;
mod server;
mod tokens;

pub use port::wait_for_port;
pub use server::{PreviewServer, PreviewStream};
pub use tokens::{issue_token, revoke_token};
