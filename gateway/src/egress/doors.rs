//! Relays a connection from a Unix socket in the sandbox to one beside the gateway.

use tokio::net::UnixStream;

use super::connection::Connection;
use super::http::{self, Socket};
use super::policy::Basis;

/// Hangs up if the profile no longer has a door at `path`, or nothing listens behind it.
pub async fn relay(connection: &Connection, path: &str, client: impl Socket) {
    let Some(to) = connection.policies.current(&connection.handle).door(path) else {
        return;
    };
    let flow = connection.open_flow(Basis::Door {
        path: path.to_owned(),
        to: to.clone(),
    });
    match UnixStream::connect(&to).await {
        Ok(server) => connection
            .scope
            .spawn_until(flow.revoked(), http::relay(client, server)),
        Err(error) if connection.traffic.log.may_warn() => {
            tracing::warn!(door = path, to, %error, "nothing answers behind the door");
        }
        Err(_) => {}
    }
}
