//! `arq-gateway health`: a probe for a container's health check, which needs no other program.

use std::io::{self, Read};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpStream};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, ensure};

use crate::config::Config;

const PATIENCE: Duration = Duration::from_secs(3);

pub fn run(path: &Path) -> anyhow::Result<()> {
    let mut address = Config::load(path)?.listen.0;
    if address.ip().is_unspecified() {
        address.set_ip(if address.is_ipv4() {
            Ipv4Addr::LOCALHOST.into()
        } else {
            Ipv6Addr::LOCALHOST.into()
        });
    }
    let greeting = greeting(address).with_context(|| format!("nothing answers on {address}"))?;
    ensure!(
        greeting == *b"SSH-2.0-",
        "{address} does not answer as an SSH server"
    );
    Ok(())
}

fn greeting(address: SocketAddr) -> io::Result<[u8; 8]> {
    let mut stream = TcpStream::connect_timeout(&address, PATIENCE)?;
    stream.set_read_timeout(Some(PATIENCE))?;
    let mut greeting = [0; 8];
    stream.read_exact(&mut greeting)?;
    Ok(greeting)
}
