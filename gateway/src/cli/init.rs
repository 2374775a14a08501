//! `arq-gateway init`: writes a working config, and overwrites nothing.

mod agents;

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, ensure};

use crate::auth;
use crate::config::Address;
use crate::model::names::{ImageName, ResourceName};
use crate::model::text;
use crate::store::state_dir;

const SETGID: u32 = 0o2000;

#[derive(Debug, clap::Args)]
pub struct Options {
    /// The folder for the config, the keys and the state
    dir: PathBuf,
    #[command(flatten)]
    target: Target,
    /// Also write the profiles claude, claude-sub, codex and tmp, and their skeletons
    #[arg(long)]
    agents: bool,
    /// The admin's public key
    #[arg(long, value_name = "FILE.pub")]
    key: Option<PathBuf>,
    /// The address and port to listen on
    #[arg(long, default_value = "127.0.0.1:2222", value_name = "ADDR")]
    listen: Address,
    /// The folder for the gateway's own files [default: DIR/state]
    #[arg(long, value_name = "FOLDER")]
    state_dir: Option<PathBuf>,
}

/// Where the profile `dev` leads.
#[derive(Debug, clap::Args)]
#[group(required = true, multiple = false)]
struct Target {
    /// An image to make each user's sandboxes from
    #[arg(long, value_name = "IMAGE")]
    image: Option<ImageName>,
    /// An existing container for sessions to run in
    #[arg(long, value_name = "NAME")]
    container: Option<ResourceName>,
}

pub fn run(options: &Options) -> anyhow::Result<()> {
    let config = options.dir.join("gateway.toml");
    let keys = options.dir.join("keys/admin");
    let key_lines = options.key.as_deref().map(public_keys).transpose()?;
    // A key file that is already there is used as it is, unless --key would have to replace it.
    for file in [Some(&config), key_lines.as_ref().map(|_| &keys)]
        .into_iter()
        .flatten()
    {
        ensure!(
            file.symlink_metadata().is_err(),
            "{} already exists; init overwrites nothing",
            file.display()
        );
    }
    let write = |file: &Path, content: &str| {
        create(file, content).with_context(|| format!("cannot write {}", file.display()))
    };
    let state_dir = match &options.state_dir {
        Some(dir) => std::path::absolute(dir)?,
        None => "state".into(),
    };
    let settings = config_text(
        options,
        state_dir.to_str().context("--state-dir must be UTF-8")?,
    );
    if !keys.exists() {
        write(&keys, key_lines.as_deref().unwrap_or_default())?;
    }
    if options.agents {
        for (path, content) in agents::SKELETONS {
            let file = options.dir.join(path);
            if file.symlink_metadata().is_ok() {
                println!("Kept {}, which already exists.", file.display());
            } else {
                write(&file, content)?;
            }
        }
    }
    write(&config, &settings)?;

    let config = config.display();
    println!("Wrote {config}. Next:");
    if key_lines.is_none() {
        println!("  add your public key to {}", keys.display());
    }
    if options.agents {
        println!("  build the image arq/agents, with sandbox/agents/build.sh in the source tree");
    }
    let sudo = state_dir::other_owner(&options.dir.join(state_dir))
        .map(|owner| format!("sudo -u {owner} "))
        .unwrap_or_default();
    for command in ["check", "ssh-config", "serve"] {
        println!("  {sudo}arq-gateway {command} --config {config}");
    }
    Ok(())
}

/// Makes a private file. Beneath a setgid folder, such as the packages' `/etc/arq`, that folder's
/// group can read it too, whatever the umask.
fn create(file: &Path, content: &str) -> io::Result<()> {
    let dir = state_dir::dir_of(file);
    make_folder(dir)?;
    state_dir::create(file, content.as_bytes())?;
    share(file, 0o640)
}

fn make_folder(dir: &Path) -> io::Result<()> {
    if dir.try_exists()? {
        return Ok(());
    }
    make_folder(state_dir::dir_of(dir))?;
    fs::create_dir_all(dir)?;
    share(dir, SETGID | 0o750)
}

fn share(path: &Path, mode: u32) -> io::Result<()> {
    let dir = fs::metadata(state_dir::dir_of(path))?;
    if dir.mode() & SETGID == 0 {
        return Ok(());
    }
    // fuse-overlayfs does not pass the group on by itself.
    chown(path, None, Some(dir.gid()))?;
    fs::set_permissions(path, Permissions::from_mode(mode))
}

fn public_keys(file: &Path) -> anyhow::Result<String> {
    let source = text::read(file).with_context(|| format!("cannot read {}", file.display()))?;
    let mut lines = String::new();
    for (number, line) in text::entries(&source) {
        auth::check_key_line(line).map_err(|why| anyhow!("{}:{number}: {why}", file.display()))?;
        lines += &format!("{line}\n");
    }
    ensure!(
        !lines.is_empty(),
        "there is no public key in {}",
        file.display()
    );
    Ok(lines)
}

fn config_text(options: &Options, state_dir: &str) -> String {
    let mut text = format!(
        r#"# Relative paths start at this file's folder. SIGHUP reloads users and profiles.
listen = "{}"
preview_listen = "127.0.0.1:2280"
state_dir = {}

[users.admin]
authorized_keys = "keys/admin"
admin = true
manage_keys = true

[profiles.dev]
"#,
        options.listen.0,
        toml::Value::from(state_dir)
    );
    if let Some(image) = &options.target.image {
        text += &format!("image = \"{image}\"\ndisk = \"50GiB\"\n");
    }
    if let Some(container) = &options.target.container {
        text += &format!("container = \"{container}\"\n");
    }
    if options.agents {
        for (_, profile) in agents::PROFILES {
            text += &format!("\n{profile}");
        }
    }
    text
}
