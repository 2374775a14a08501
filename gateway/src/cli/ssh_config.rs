//! `arq-gateway ssh-config`: what a client needs to reach this gateway and to pin its key.

use std::fmt::Write;

use anyhow::ensure;

use super::config_file::ConfigFile;
use crate::config::Config;
use crate::store::state_dir::StateDir;
use crate::team::ClientConfig;

#[derive(Debug, clap::Args)]
pub struct Options {
    #[command(flatten)]
    file: ConfigFile,
    /// The name to type after `ssh` [default: `host_alias`, which is arq-runner]
    #[arg(long, value_name = "NAME", value_parser = ClientConfig::word)]
    host: Option<String>,
    /// The address at which clients reach the gateway [default: from `listen`]
    #[arg(long, value_name = "HOST", value_parser = ClientConfig::word)]
    hostname: Option<String>,
    /// The port at which clients reach the gateway [default: from `listen`]
    #[arg(long)]
    port: Option<u16>,
    /// The client's private key
    #[arg(long, value_name = "FILE", value_parser = quoted_path)]
    identity: Option<String>,
    /// The client's file for the known_hosts line
    #[arg(long, value_name = "FILE", value_parser = quoted_path)]
    known_hosts: Option<String>,
    /// Print one part alone
    #[arg(long, value_name = "PART")]
    only: Option<Part>,
}

#[derive(Debug, Clone, Copy, clap::ValueEnum)]
enum Part {
    Config,
    KnownHosts,
}

fn quoted_path(text: &str) -> anyhow::Result<String> {
    ensure!(
        !text.contains(|c: char| c == '"' || c.is_control()),
        "ssh cannot take a quote or a control character in a path"
    );
    let text = text.replace('%', "%%");
    Ok(if text.contains([' ', '\'', '#']) {
        format!("\"{text}\"")
    } else {
        text
    })
}

pub fn run(options: &Options) -> anyhow::Result<()> {
    let config = Config::load(&options.file.config)?;
    let host_key = StateDir::open(&config.state_dir)?.host_key()?;
    let client = ClientConfig {
        alias: options.host.as_deref(),
        hostname: options.hostname.as_deref(),
        port: options.port,
        profiles: None,
    };
    let block = with_files(client.host_block(&config), options)?;
    let line = client.known_hosts_line(&config, host_key.public_key())?;
    match options.only {
        Some(Part::Config) => print!("{block}"),
        Some(Part::KnownHosts) => println!("{line}"),
        None => {
            let known_hosts = options
                .known_hosts
                .as_deref()
                .unwrap_or("~/.ssh/known_hosts");
            println!("# Add to ~/.ssh/config:\n{block}\n# Add to {known_hosts}:\n{line}");
        }
    }
    Ok(())
}

fn with_files(mut block: String, options: &Options) -> Result<String, std::fmt::Error> {
    if let Some(identity) = &options.identity {
        writeln!(block, "    IdentityFile {identity}\n    IdentitiesOnly yes")?;
    }
    if let Some(known_hosts) = &options.known_hosts {
        writeln!(
            block,
            "    UserKnownHostsFile {known_hosts}\n    StrictHostKeyChecking yes"
        )?;
    }
    Ok(block)
}
