//! `arq-gateway ssh-config`: what a client needs to reach this gateway and to pin its key.

use std::fmt::Write;

use anyhow::ensure;
use russh::keys::PublicKey;

use super::config_file::ConfigFile;
use crate::config::Config;
use crate::store::state_dir::StateDir;

#[derive(Debug, clap::Args)]
pub struct Options {
    #[command(flatten)]
    file: ConfigFile,
    /// The name to type after `ssh` [default: `host_alias`, which is arq-runner]
    #[arg(long, value_name = "NAME", value_parser = word)]
    host: Option<String>,
    /// The address at which clients reach the gateway [default: from `listen`]
    #[arg(long, value_name = "HOST", value_parser = word)]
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

fn word(text: &str) -> anyhow::Result<String> {
    let plain = |c: char| c.is_ascii_alphanumeric() || "-._:".contains(c);
    ensure!(
        !text.is_empty() && text.chars().all(plain),
        "use letters, digits and `-._:`"
    );
    Ok(text.to_owned())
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
    let public = PublicKey::new(host_key.public_key().key_data().clone(), "").to_openssh()?;
    let host = options.host.as_deref().unwrap_or(&config.host_alias);
    let block = host_block(host, options, &config)?;
    let line = format!("{host} {public}");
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

fn host_block(host: &str, options: &Options, config: &Config) -> Result<String, std::fmt::Error> {
    let listen = config.listen.0;
    let hostname = options.hostname.clone().unwrap_or_else(|| {
        if listen.ip().is_unspecified() {
            rustix::system::uname()
                .nodename()
                .to_string_lossy()
                .into_owned()
        } else {
            listen.ip().to_string()
        }
    });
    let mut block = format!(
        "Host {}\n    HostName {hostname}\n    Port {}\n",
        host,
        options.port.unwrap_or(listen.port())
    );
    if let Some((profile, _)) = config
        .profiles
        .get_key_value("dev")
        .or(config.profiles.first_key_value())
    {
        writeln!(block, "    User {profile}")?;
    }
    writeln!(block, "    HostKeyAlias {}\n    ForwardAgent no", host)?;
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
