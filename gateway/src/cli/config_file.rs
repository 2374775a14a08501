//! The `--config` option that most commands share.

use std::path::PathBuf;

#[derive(Debug, clap::Args)]
pub struct ConfigFile {
    /// The config file
    #[arg(
        long,
        short,
        env = "ARQ_CONFIG",
        default_value = "gateway.toml",
        value_name = "FILE"
    )]
    pub config: PathBuf,
}
