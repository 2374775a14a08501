//! A sandbox's proxy port. It stays open while the gateway is away, so that callers wait and do not fail.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, Shutdown, SocketAddr};
use std::rc::{Rc, Weak};
use std::time::Duration;

use arq_wire::PROXY_PORT;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, sleep_until};

use crate::callers;

const HOLD_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_HELD: usize = 256;
const AWAY: &[u8] =
    b"HTTP/1.1 503 Service Unavailable\r\nConnection: close\r\nContent-Length: 33\r\n\r\n\
    arq: the gateway is not running.\n";

pub struct Proxy {
    listener: TcpListener,
    /// Callers that came while no gateway was there, with the time at which each is rejected.
    held: RefCell<VecDeque<(TcpStream, Instant)>>,
    gateways: Cell<usize>,
    changed: Notify,
    /// Alive while a lease turns the sandbox's services away.
    guard: RefCell<Weak<()>>,
}

/// Lets a gateway take the port's callers. While there is no lease, they are held.
pub struct ProxyLease(Rc<Proxy>, Option<Rc<()>>);

impl Proxy {
    pub async fn open() -> io::Result<Rc<Self>> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, PROXY_PORT)).await?;
        let proxy = Rc::new(Self {
            listener,
            held: RefCell::default(),
            gateways: Cell::new(0),
            changed: Notify::new(),
            guard: RefCell::default(),
        });
        tokio::task::spawn_local(proxy.clone().hold_callers());
        Ok(proxy)
    }

    pub fn lease(self: &Rc<Self>) -> ProxyLease {
        self.gateways.set(self.gateways.get() + 1);
        self.changed.notify_one();
        ProxyLease(self.clone(), None)
    }

    /// A lease for the sandbox's own processes alone. Earlier callers are dropped, as the resolver
    /// may have called for a service.
    pub fn lease_for_own(self: &Rc<Self>) -> ProxyLease {
        self.held.borrow_mut().clear();
        while rustix::net::accept(&self.listener).is_ok() {}
        let guard = Rc::default();
        self.guard.replace(Rc::downgrade(&guard));
        let mut lease = self.lease();
        lease.1 = Some(guard);
        lease
    }

    /// Whether `caller`, which dialled `to`, may use the proxy now.
    pub fn admits(&self, caller: &TcpStream, to: SocketAddr) -> bool {
        let is_open_to_all = self.guard.borrow().strong_count() == 0;
        is_open_to_all
            || caller
                .peer_addr()
                .is_ok_and(|from| callers::is_own(from, to))
    }

    async fn hold_callers(self: Rc<Self>) {
        loop {
            let alone = self.gateways.get() == 0;
            let count = self.held.borrow().len();
            let due = self.held.borrow().front().map(|(_, due)| *due);
            tokio::select! {
                biased;
                () = self.changed.notified() => {}
                () = sleep_until(due.unwrap_or_else(Instant::now)), if alone && due.is_some() => self.reject(),
                accepted = self.listener.accept(), if alone && count < MAX_HELD => match accepted {
                    Ok((caller, _)) => self.held.borrow_mut().push_back((caller, Instant::now() + HOLD_TIMEOUT)),
                    Err(_) => sleep(Duration::from_millis(50)).await,
                },
            }
        }
    }

    fn reject(&self) {
        if let Some(mut caller) = self
            .held
            .borrow_mut()
            .pop_front()
            .and_then(|(caller, _)| caller.into_std().ok())
        {
            // Closing with the request unread would reset the connection.
            let _ = caller.read(&mut [0; 16 << 10]);
            let _ = caller.write(AWAY);
        }
    }
}

impl ProxyLease {
    pub async fn accept(&self) -> io::Result<TcpStream> {
        loop {
            let held = self.0.held.borrow_mut().pop_front();
            let caller = match held {
                Some((caller, _)) => caller,
                None => self.0.listener.accept().await?.0,
            };
            if self.1.is_none() || self.0.admits(&caller, self.0.listener.local_addr()?) {
                return Ok(caller);
            }
        }
    }
}

impl Drop for ProxyLease {
    fn drop(&mut self) {
        self.0.gateways.set(self.0.gateways.get() - 1);
        self.0.changed.notify_one();
    }
}

/// What asks the proxy for a tunnel.
pub fn connect_request(host: &str, port: impl std::fmt::Display) -> String {
    format!("CONNECT {host}:{port} HTTP/1.1\r\nHost: {host}:{port}\r\nConnection: close\r\n\r\n")
}

/// Whether an answer that starts like this has opened the tunnel.
pub fn is_success(answer: &str) -> bool {
    answer.split(' ').nth(1) == Some("200")
}

/// `arq-guest tunnel HOST PORT`: joins stdin and stdout to a host through the proxy, for ssh's `ProxyCommand`.
pub fn tunnel(host: &str, port: &str) -> io::Result<()> {
    let mut upward = std::net::TcpStream::connect((Ipv4Addr::LOCALHOST, PROXY_PORT))?;
    upward.set_nodelay(true)?;
    upward.write_all(connect_request(host, port).as_bytes())?;
    let mut downward = BufReader::new(upward.try_clone()?);
    let head: Vec<String> = (&mut downward)
        .lines()
        .take_while(|line| !line.as_ref().is_ok_and(String::is_empty))
        .collect::<io::Result<_>>()?;
    if !head.first().is_some_and(|status| is_success(status)) {
        let mut why = String::new();
        downward.read_line(&mut why)?;
        return Err(io::Error::other(why.trim().trim_start_matches("arq: ")));
    }
    std::thread::Builder::new().spawn(move || {
        let _ = io::copy(&mut io::stdin(), &mut upward);
        let _ = upward.shutdown(Shutdown::Write);
    })?;
    let mut stdout = io::stdout().lock();
    while let data @ [_, ..] = downward.fill_buf()? {
        let count = data.len();
        stdout.write_all(data).and_then(|()| stdout.flush())?;
        downward.consume(count);
    }
    Ok(())
}
