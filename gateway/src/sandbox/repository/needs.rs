//! Finds a clone's `devcontainer.json`, and holds what it asks for to the profile.

use super::devcontainer::{self, Surroundings};
use super::git::Git;
use crate::config::{Config, Profile};
use crate::engine::{Checkout, SandboxMeta};
use crate::model::error::Error;
use crate::model::images;
use crate::model::names::ImageName;
use crate::sandbox::spec;
use crate::sandbox::variables::variables;
use crate::store::checkouts::Needs;

const USUAL_PATHS: [&str; 2] = [".devcontainer/devcontainer.json", ".devcontainer.json"];
const IN_A_FOLDER: &str = ".devcontainer/*/devcontainer.json";

pub struct Reading<'a> {
    pub git: &'a Git<'a>,
    pub config: &'a Config,
    pub profile: &'a Profile,
    pub sandbox: &'a SandboxMeta,
    pub checkout: &'a Checkout,
}

/// What the repository needs, and the image for it if that is allowed and not the sandbox's yet. A
/// file that is of no use is only named in `notes`, since the task may be to mend it.
pub async fn read(
    from: &Reading<'_>,
    notes: &mut Vec<String>,
) -> Result<(Option<Needs>, Option<ImageName>), Error> {
    let git = from.git;
    let listed = git
        .run(&[
            "ls-files",
            "-z",
            "--",
            USUAL_PATHS[0],
            USUAL_PATHS[1],
            IN_A_FOLDER,
        ])
        .await?;
    let listed = Vec::from_iter(listed.split_terminator('\0'));
    let path = match (
        USUAL_PATHS.into_iter().find(|it| listed.contains(it)),
        &listed[..],
    ) {
        (Some(path), _) | (None, &[path]) => path,
        (None, []) => return Ok((None, None)),
        (None, several) => {
            notes.push(format!(
                "none of these is used, as there are several: {}",
                several.join(", ")
            ));
            return Ok((None, None));
        }
    };
    let file = git.ask_program(&["cat", path]).await?.unwrap_or_default();
    let workdir = git.run(&["rev-parse", "--show-toplevel"]).await?;
    let environment = git
        .ask_program(&["cat", "/proc/self/environ"])
        .await?
        .unwrap_or_default();
    let pairs = environment.split('\0').filter_map(|it| it.split_once('='));
    let surroundings = Surroundings {
        workdir: &workdir,
        repository_name: from
            .checkout
            .repository
            .path
            .rsplit('/')
            .next()
            .unwrap_or_default(),
        variables: pairs
            .map(|(name, value)| (name.into(), value.into()))
            .collect(),
        fixed: &variables(from.profile, &from.sandbox.name, &from.config.host_alias),
    };
    let found = match devcontainer::parse(&file, surroundings) {
        Ok(found) => found,
        Err(why) => {
            notes.push(format!("{path} is not used: {why}"));
            return Ok((None, None));
        }
    };
    if !found.ignored.is_empty() {
        notes.push(format!("ignored in {path}: {}", found.ignored.join(", ")));
    }
    let image = found.image.and_then(|asked| {
        let allowed = allowed_image(from, &asked);
        allowed
            .inspect_err(|why| notes.push(format!("the image in {path} is not used: {why}")))
            .ok()?
    });
    Ok((Some(found.needs), image))
}

/// `None` if the sandbox has it already.
fn allowed_image(from: &Reading<'_>, asked: &str) -> Result<Option<ImageName>, String> {
    let image = images::with_tag(&asked.parse()?);
    match &from.sandbox.recipe.image {
        _ if from.checkout.chose_image => return Ok(None),
        Some(own) if *own == image => return Ok(None),
        Some(_) => return Err("--image names another".into()),
        None if from.profile.image.as_ref().map(images::with_tag).as_ref() == Some(&image) => {
            return Ok(None);
        }
        None => {}
    }
    spec::check_image(from.profile, &from.sandbox.name.profile, &image)
        .map_err(|it| it.to_string())?;
    Ok(Some(image))
}
