//! Makes `guard_git` work on a linked worktree, whose `.git` is a file that names the real folder.
//!
//! That folder is mounted at its path on the host. A sandbox may once have written the file, so it is
//! believed only if the repository names this worktree in turn, and lies where no sandbox can write.

use std::path::{Component, Path};

use super::helper::{Helper, Helpers};
use super::mounts::{self, RUNTIME_DIR};
use crate::config::Mode;
use crate::engine::{ContainerSpec, EngineError, HostMount};
use crate::model::error::Error;

/// The bits of a Go file mode that say what kind of file it is. A plain one has none.
const KIND: u32 = 0x8f28_0000;

/// The spec's mounts, with the guards of each linked worktree in the place of those for a `.git` folder.
pub async fn resolve(
    mut helpers: Helpers<'_>,
    spec: &ContainerSpec,
) -> Result<Vec<HostMount>, EngineError> {
    // An image could lay files of its own over those that are read.
    helpers.image = None;
    let helpers = &helpers;
    let wanted = &spec.mounts;
    let mut mounts = wanted.to_vec();
    for mount in wanted.iter().filter(|mount| mount.guards_git) {
        let Some(source) = &mount.source else {
            continue;
        };
        let Some(link) = read_file(helpers, source, ".git").await? else {
            continue;
        };
        let refusal = || {
            Error::invalid(format!(
                "guard_git cannot follow {source}/.git: it is no linked worktree that its repository knows by that path"
            ))
            .with_hint("run `git worktree repair` there, with absolute paths")
        };
        let (own, common) = folders_in(&link).ok_or_else(refusal)?;
        if let Some(writable) = spec
            .writable_sources
            .iter()
            .find(|it| may_overlap(it, common))
        {
            let error = Error::invalid(format!(
                "guard_git cannot mount the repository of the worktree {source}: it may lie in {writable}, where a sandbox could plant a link"
            ));
            return Err(error.with_hint("keep it outside every rw source").into());
        }
        let back = read_file(helpers, own, "gitdir").await?.unwrap_or_default();
        let dot_git = format!("{source}/.git");
        if Path::new(back.trim_end()) != Path::new(&dot_git) {
            return Err(refusal().into());
        }
        let target = format!("{}/.git", mount.target);
        mounts.retain(|it| !Path::new(&it.target).starts_with(&target));
        mounts.push(bind(dot_git, target, Mode::Ro));
        for (path, mode) in [
            (common.to_owned(), Mode::Rw),
            (format!("{common}/config"), Mode::Ro),
            (format!("{common}/hooks"), Mode::Ro),
            // Inside, every worktree looks deleted, and `git worktree prune` would forget them all.
            (format!("{common}/worktrees"), Mode::Ro),
            (own.to_owned(), Mode::Rw),
            (format!("{own}/commondir"), Mode::Ro),
            (format!("{own}/gitdir"), Mode::Ro),
        ] {
            mounts.push(bind(path.clone(), path, mode));
        }
    }
    Ok(mounts)
}

/// The worktree's own folder and its repository's, from `gitdir: REPOSITORY/worktrees/NAME`.
fn folders_in(link: &str) -> Option<(&str, &str)> {
    let own = link.strip_prefix("gitdir: ")?.trim_end();
    let (common, name) = own.rsplit_once("/worktrees/")?;
    let is_plain = Path::new(own)
        .components()
        .all(|it| it != Component::ParentDir);
    (is_plain && common.starts_with('/') && !name.contains('/')).then_some((own, common))
}

/// Whether either may lie in the other. A step of `source` with a placeholder may be any name.
fn may_overlap(source: &str, folder: &str) -> bool {
    let mut steps = Path::new(source).iter().zip(Path::new(folder));
    steps.all(|(step, other)| step == other || step.as_encoded_bytes().contains(&b'{'))
}

/// The text of a plain file in a folder of the host. `None` if it is anything else.
async fn read_file(
    helpers: &Helpers<'_>,
    folder: &str,
    name: &str,
) -> Result<Option<String>, EngineError> {
    let mount = mounts::bind(folder.into(), RUNTIME_DIR.into(), Mode::Ro);
    let path = format!("{RUNTIME_DIR}/{name}");
    let read = async |helper: Helper<'_>| match helper.mode_of(Path::new(&path)).await? {
        Some(mode) if mode & KIND == 0 => helper.read_text(&path).await.map(Some),
        _ => Ok(None),
    };
    let text = helpers.with(vec![mount], read).await?;
    let is_podman = helpers.objects.client.capabilities().await?.is_podman;
    if text.is_some() && is_podman && is_link(helpers, folder, name).await? {
        return Ok(None);
    }
    Ok(text)
}

/// Asks the guest, since Podman's API shows a link as the file that it leads to.
async fn is_link(helpers: &Helpers<'_>, folder: &str, name: &str) -> Result<bool, EngineError> {
    let target = format!("{RUNTIME_DIR}-folder");
    let helpers = (helpers.clone()).running("is-link", [format!("{target}/{name}")]);
    let ask = async |helper: Helper<'_>| {
        helper.upload_guest(helpers.objects.guest).await?;
        helper.run(1).await
    };
    let mount = mounts::bind(folder.into(), target, Mode::Ro);
    let answer = helpers.with(vec![mount], ask).await?.trim().parse();
    let unknown = Error::unavailable(format!("cannot look at {folder}/{name}"));
    answer.map_err(|_| unknown.with_hint("try again").into())
}

fn bind(source: String, target: String, mode: Mode) -> HostMount {
    HostMount {
        source: Some(source),
        target,
        mode,
        guards_git: false,
    }
}
