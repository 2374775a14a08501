//! Reaching a server: looking its name up, dialling it, and TLS. What may be reached is not decided here.

mod dial;
mod dns;
mod hello;
mod named;
mod parent;
mod tls;

pub use dial::connect;
pub use dns::{Asker, Resolver};
pub use hello::pass_hello;
pub use named::connect_to_named;
pub use parent::ParentProxy;
pub use tls::{TlsConnector, check_roots};
