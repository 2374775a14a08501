//! `arq-gateway health`: a probe for a container's health check, which needs no other program.

use std::io::{self, Read};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpStream};
use std::time::Duration;

use anyhow::{Context, ensure};

use super::config_file::ConfigFile;
use crate::config::{Address, Config};

const PROBE_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Debug, clap::Args)]
pub struct Options {
    #[command(flatten)]
    file: ConfigFile,
    /// Probe this address, and do not read the config
    #[arg(long, value_name = "ADDR")]
    address: Option<Address>,
}

pub fn run(options: &Options) -> anyhow::Result<()> {
    let Address(mut address) = match options.address {
        Some(address) => address,
        None => Config::load(&options.file.config)?.listen,
    };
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
    let mut stream = TcpStream::connect_timeout(&address, PROBE_TIMEOUT)?;
    stream.set_read_timeout(Some(PROBE_TIMEOUT))?;
    let mut greeting = [0; 8];
    stream.read_exact(&mut greeting)?;
    Ok(greeting)
}
