//! The command line.

mod check;
mod config_file;
mod health;
mod init;
mod ssh_config;

use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Context;
use clap::{CommandFactory, Parser, Subcommand};
use tracing::level_filters::LevelFilter;

use config_file::ConfigFile;

use crate::app;
use crate::config::Config;
use crate::guest;
use crate::team::reload_socket;
use crate::telemetry::logging;

/// An SSH server that bridges each channel into a container
#[derive(Debug, Parser)]
#[command(name = "arq-gateway", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, Subcommand)]
enum Command {
    /// Write a working config with one admin user and a profile `dev`
    Init(init::Options),
    /// Run the gateway
    Serve {
        #[command(flatten)]
        file: ConfigFile,
        /// How to write the log, which goes to stderr
        #[arg(
            long,
            env = "ARQ_LOG_FORMAT",
            default_value = "text",
            value_name = "FORMAT"
        )]
        log_format: logging::Format,
        /// error, warn, info, debug or trace
        #[arg(long, env = "ARQ_LOG", default_value = "info", value_name = "LEVEL")]
        log_level: LevelFilter,
    },
    /// Check the config, the keys, the engine and each profile
    Check(ConfigFile),
    /// Have the running gateway read its config again, and say what came of it
    Reload(ConfigFile),
    /// Back up the state and every sandbox's files, while the gateway runs
    Backup {
        /// A new folder, or that of an earlier backup, which then gets only the changes
        dir: PathBuf,
        #[command(flatten)]
        file: ConfigFile,
    },
    /// Bring a backup back, onto an empty state_dir and an engine without its volumes
    Restore {
        /// The backup's folder
        dir: PathBuf,
        #[command(flatten)]
        file: ConfigFile,
    },
    /// Print the client's Host block and known_hosts line
    SshConfig(ssh_config::Options),
    /// Exit with 0 if the gateway answers on its port
    Health(health::Options),
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
    /// Write the manual pages into a folder
    Man { dir: PathBuf },
    /// Write the guest program to a file, as a Pod's init container does
    #[command(hide = true)]
    Guest { file: PathBuf, hash: Option<String> },
}

/// Runs `arq-gateway` with the process's arguments.
pub fn run() -> ExitCode {
    match dispatch(Cli::parse().command) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("arq-gateway: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn dispatch(command: Command) -> anyhow::Result<()> {
    match command {
        Command::Init(options) => init::run(&options),
        Command::Serve {
            file,
            log_format,
            log_level,
        } => {
            let _flush = logging::start(log_format, log_level).context("cannot start the log")?;
            block_on(app::serve(&file.config))
        }
        Command::Check(file) => block_on(check::run(&file.config)),
        Command::Reload(file) => {
            let config = Config::load(&file.config)
                .map_err(|why| anyhow::anyhow!("nothing was changed: {why}"))?;
            print!("{}", reload_socket::call(&config.state_dir)?);
            Ok(())
        }
        Command::Backup { dir, file } => block_on(app::back_up(&file.config, &dir)),
        Command::Restore { dir, file } => block_on(app::restore(&file.config, &dir)),
        Command::SshConfig(options) => ssh_config::run(&options),
        Command::Health(options) => health::run(&options),
        Command::Completions { shell } => {
            // The generator panics if its writer fails.
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "arq-gateway", &mut script);
            // For bash it spells a name with a hyphen in two ways, which then never match.
            let script = String::from_utf8(script)?.replace("arq__subcmd__gateway", "arq__gateway");
            Ok(std::io::stdout().write_all(script.as_bytes())?)
        }
        Command::Guest {
            hash: Some(hash), ..
        } if hash != *guest::GUEST_HASH => anyhow::bail!(
            "this node has another build under the gateway's image name; deploy each build with a tag of its own"
        ),
        Command::Guest { file, .. } => std::fs::write(&file, guest::GUEST)
            .and_then(|()| std::fs::set_permissions(&file, PermissionsExt::from_mode(0o755)))
            .with_context(|| format!("cannot write {}", file.display())),
        Command::Man { dir } => std::fs::create_dir_all(&dir)
            .and_then(|()| clap_mangen::generate_to(Cli::command(), &dir))
            .with_context(|| format!("cannot write into {}", dir.display())),
    }
}

fn block_on(work: impl Future<Output = anyhow::Result<()>>) -> anyhow::Result<()> {
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .enable_all()
        .thread_stack_size(crate::runtime::STACK_SIZE)
        .build()?;
    let result = runtime.block_on(work);
    // A read from a hung disk must not hold the exit past its deadline.
    runtime.shutdown_background();
    result
}
