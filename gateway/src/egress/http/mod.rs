//! HTTP/1.1 for the proxy, credentials and previews: serving a connection, and passing a request on.

mod body;
mod forward;
mod message;
mod pool;
mod relay;
mod scope;
mod server;
mod slots;

pub use body::Tap;
pub use forward::{forward, rewrite_target};
pub use message::{ProxyError, Request, Response, tap};
pub use pool::Pool;
pub use relay::{Socket, relay};
pub use scope::Scope;
pub use server::serve;
pub use slots::{Slot, Slots};
