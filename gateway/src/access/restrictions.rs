//! What a key or certificate lets a connection do.

#[derive(Debug, Clone, PartialEq)]
pub struct Restrictions {
    pub command: Option<String>,
    pub pty: bool,
    pub port_forwarding: bool,
    pub agent_forwarding: bool,
    /// Whether the key has the option `restrict`, whatever it then allows again.
    pub restricted: bool,
    /// Empty means anywhere.
    pub permit_open: Vec<Endpoint>,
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
