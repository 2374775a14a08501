//! What a key or certificate lets a connection do.

use arq_wire::Address;

use crate::model::pattern;

#[derive(Debug, Clone, PartialEq)]
pub struct Restrictions {
    pub command: Option<String>,
    pub pty: bool,
    pub port_forwarding: bool,
    pub agent_forwarding: bool,
    /// Whether the key has the option `restrict`, whatever it then allows again, or the certificate
    /// permits nothing.
    pub restricted: bool,
    /// Where a local forward may lead. Empty means anywhere.
    pub permit_open: Vec<Endpoint>,
    /// Where a remote forward may listen. Empty means anywhere.
    pub permit_listen: Vec<Endpoint>,
}

impl Default for Restrictions {
    fn default() -> Self {
        Self {
            command: None,
            pty: true,
            port_forwarding: true,
            agent_forwarding: true,
            restricted: false,
            permit_open: Vec::new(),
            permit_listen: Vec::new(),
        }
    }
}

/// The value of `permitopen` or `permitlisten`.
#[derive(Debug, Clone, PartialEq)]
pub struct Endpoint {
    host: String,
    /// `None` is any port.
    port: Option<u16>,
}

impl Endpoint {
    fn has(&self, port: u16) -> bool {
        self.port.is_none_or(|own| own == port)
    }

    pub(super) fn parse(text: &str) -> Option<Self> {
        let (host, port) = text.rsplit_once(':')?;
        let host = host
            .strip_prefix('[')
            .and_then(|host| host.strip_suffix(']'))
            .unwrap_or(host);
        let port = match port {
            "*" => None,
            port => Some(port.parse().ok().filter(|&port| port != 0)?),
        };
        (!host.is_empty()).then(|| Self {
            host: host.to_ascii_lowercase(),
            port,
        })
    }
}

impl Restrictions {
    /// As with sshd, `permitopen` compares the host as it is written, and allows no Unix socket.
    pub fn may_open(&self, address: &Address) -> bool {
        let allows = |allowed: &Endpoint| match address {
            Address::Tcp { host, port } => {
                (allowed.host == "*" || allowed.host.eq_ignore_ascii_case(host))
                    && allowed.has(*port)
            }
            Address::Unix { .. } => false,
        };
        self.port_forwarding && (self.permit_open.is_empty() || self.permit_open.iter().any(allows))
    }

    pub fn may_listen(&self, address: &Address) -> bool {
        let allows = |allowed: &Endpoint| match address {
            Address::Tcp { host, port } => {
                pattern::matches(&allowed.host, &host.to_ascii_lowercase()) && allowed.has(*port)
            }
            Address::Unix { .. } => false,
        };
        self.port_forwarding
            && (self.permit_listen.is_empty() || self.permit_listen.iter().any(allows))
    }
}
