//! Lets programs that know nothing of proxies reach allowed hosts.
//!
//! Every name resolves to a stand-in address, with no question to anyone. A connection to such an
//! address is redirected to the guest, which asks the proxy for a tunnel to that name. So the
//! gateway decides and records it like any other.

mod dns;
mod netlink;
mod redirect;
mod stand_ins;

use std::cell::RefCell;
use std::io;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::rc::Rc;
use std::time::Duration;

use arq_wire::PROXY_PORT;
use rustix::net::sockopt::ip_original_dst;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, copy, copy_bidirectional_with_sizes};
use tokio::net::{TcpListener, TcpStream, UdpSocket};
use tokio::task::spawn_local;
use tokio::time::{sleep, timeout};

use crate::proxy::{self, Proxy};
use redirect::LISTENER;
pub use redirect::redirect;
use stand_ins::StandIns;

const HTTP: u16 = 80;
const BUFFER: usize = 32 << 10;
/// How long a refused client has to read why, and hang up.
const REFUSAL_GRACE: Duration = Duration::from_secs(1);

/// Serves for as long as the guest runs. It does nothing unless [`redirect`] has given the sandbox
/// the listener's address.
pub async fn start(proxy: Rc<Proxy>) {
    let bound = tokio::try_join!(UdpSocket::bind(LISTENER), TcpListener::bind(LISTENER));
    if let Ok((queries, callers)) = bound {
        let names = Rc::default();
        spawn_local(answer_queries(queries, Rc::clone(&names)));
        spawn_local(accept_loop(callers, names, proxy));
    }
}

async fn answer_queries(socket: UdpSocket, names: Rc<RefCell<StandIns>>) {
    let mut query = [0; 1500];
    loop {
        let Ok((length, client)) = socket.recv_from(&mut query).await else {
            continue;
        };
        let reply = dns::reply(&query[..length], &mut names.borrow_mut());
        if let Some(reply) = reply {
            let _ = socket.send_to(&reply, client).await;
        }
    }
}

async fn accept_loop(listener: TcpListener, names: Rc<RefCell<StandIns>>, proxy: Rc<Proxy>) {
    loop {
        let Ok((mut caller, _)) = listener.accept().await else {
            sleep(Duration::from_millis(50)).await;
            continue;
        };
        let target = ip_original_dst(&caller)
            .ok()
            .and_then(|to| Some((names.borrow().name_of(*to.ip())?, to)));
        let proxy = proxy.clone();
        spawn_local(async move {
            let carried = match target {
                Some((name, to)) => carry(&proxy, &mut caller, &name, to).await,
                None => Err(io::ErrorKind::NotFound.into()),
            };
            if carried.is_err() {
                // A reset, so that the caller cannot take what it has for the whole.
                let _ = caller.set_zero_linger();
            }
        });
    }
}

async fn carry(
    proxy: &Proxy,
    caller: &mut TcpStream,
    name: &str,
    to: SocketAddrV4,
) -> io::Result<()> {
    let tunnel = TcpStream::connect((Ipv4Addr::LOCALHOST, PROXY_PORT)).await?;
    // Only now, so that a lease which begins later finds the tunnel among the earlier callers.
    if !proxy.admits(caller, to.into()) {
        return Err(io::ErrorKind::PermissionDenied.into());
    }
    let port = to.port();
    tunnel.set_nodelay(true)?;
    caller.set_nodelay(true)?;
    let mut tunnel = BufReader::new(tunnel);
    let request = proxy::connect_request(name, port);
    tunnel.write_all(request.as_bytes()).await?;
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        if tunnel.read_line(&mut head).await? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
    }
    if proxy::is_success(&head) {
        copy_bidirectional_with_sizes(caller, &mut tunnel, BUFFER, BUFFER).await?;
        return Ok(());
    }
    if port != HTTP {
        return Err(io::ErrorKind::ConnectionRefused.into());
    }
    // This caller speaks HTTP, so it can be told why.
    caller.write_all(head.as_bytes()).await?;
    copy(&mut tunnel, caller).await?;
    caller.shutdown().await?;
    // Closing with its request unread would reset the connection.
    timeout(REFUSAL_GRACE, copy(caller, &mut tokio::io::sink())).await??;
    Ok(())
}
