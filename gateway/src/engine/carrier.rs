//! What carries the bytes of a link to a guest.

use std::borrow::Cow;
use std::fmt;

use serde::Serialize;
use tokio::io::{AsyncRead, AsyncWrite};

use super::exec::Exec;

pub trait Socket: AsyncRead + AsyncWrite + Unpin + Send {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send> Socket for T {}

pub enum Carrier {
    /// The engine relays each byte.
    Exec(Exec),
    /// Leads straight to the guest.
    Socket(Box<dyn Socket>),
}

/// Which kind of link is in use, and why.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Route {
    pub kind: RouteKind,
    pub reason: Cow<'static, str>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum RouteKind {
    Exec,
    Socket,
    Tls,
}

impl Route {
    pub const SOCKET: Self = Self {
        kind: RouteKind::Socket,
        reason: Cow::Borrowed("the gateway and the sandbox share a kernel"),
    };

    pub const TLS: Self = Self {
        kind: RouteKind::Tls,
        reason: Cow::Borrowed("the gateway is in the Pod's cluster"),
    };

    /// For `engine.link = "exec"`.
    pub const EXEC_BY_CHOICE: Self = Self::exec("`engine.link` asks for it");

    /// For a container that someone else made.
    pub const EXISTING_CONTAINER: Self = Self::exec("the gateway did not make the container");

    pub const fn exec(reason: &'static str) -> Self {
        Self {
            kind: RouteKind::Exec,
            reason: Cow::Borrowed(reason),
        }
    }

    pub fn exec_because(reason: String) -> Self {
        Self {
            kind: RouteKind::Exec,
            reason: reason.into(),
        }
    }
}

impl fmt::Display for Route {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = match self.kind {
            RouteKind::Exec => "exec",
            RouteKind::Socket => "socket",
            RouteKind::Tls => "tls",
        };
        write!(f, "{kind}, as {}", self.reason)
    }
}
