//! Works out from a profile and a recipe what a sandbox should be, free of I/O.

use std::collections::HashMap;
use std::path::Path;

use super::images::ImageSource;
use crate::config::{Config, Home, Mode, Profile, Service};
use crate::engine::{
    ContainerSpec, HostMount, Recipe, Runtimes, SandboxMeta, ServiceSpec, WORKSPACE,
};
use crate::guest::GUEST_HASH;
use crate::model::error::Error;
use crate::model::names::{ImageName, ProfileName, RunAs, SandboxName, ServiceName, UserName};
use crate::store::checkouts::CheckoutRecord;

/// The id of each image that the engine has.
pub type ImageIds = HashMap<ImageSource, ImageName>;

/// The profile `name`, unless a reload has removed it or turned it into a `container` profile.
pub fn profile<'a>(config: &'a Config, name: &ProfileName) -> Result<&'a Profile, Error> {
    let profile = config.profiles.get(name);
    profile.filter(|it| it.container.is_none()).ok_or_else(|| {
        Error::not_found(format!("the profile {name} no longer makes sandboxes"))
            .with_hint("ask the gateway's operator")
    })
}

pub fn runtimes(config: &Config) -> Runtimes {
    (config.profiles.iter())
        .map(|(name, profile)| (name.clone(), profile.runtime.clone()))
        .collect()
}

/// Fails unless the profile `name` lets its users choose `image`.
pub fn check_image(profile: &Profile, name: &ProfileName, image: &ImageName) -> Result<(), Error> {
    if profile.images.iter().any(|pattern| pattern.allows(image)) {
        return Ok(());
    }
    let patterns = Vec::from_iter(profile.images.iter().map(ToString::to_string));
    let hint = match patterns.join(" ").as_str() {
        "" => "ask the gateway's operator to set `images`".into(),
        patterns => format!("they are: {patterns}"),
    };
    let message = format!("{image} is not among the `images` of the profile {name}");
    Err(Error::denied(message).with_hint(hint))
}

/// The image that the sandbox itself runs.
pub fn image_source(recipe: &Recipe, profile: &Profile) -> ImageSource {
    let chosen = recipe.image.clone().map(ImageSource::Named);
    chosen.unwrap_or_else(|| ImageSource::of(profile))
}

/// That, and the images of its `tools` and its services.
pub fn image_sources(recipe: &Recipe, profile: &Profile) -> Vec<ImageSource> {
    let others = (profile.tools.iter()).chain(services(recipe, profile).map(|(_, it)| &it.image));
    let others = others.cloned().map(ImageSource::Named);
    [image_source(recipe, profile)]
        .into_iter()
        .chain(others)
        .collect()
}

/// One that the profile has lost is left out, and its data is kept.
pub fn services<'a>(
    recipe: &'a Recipe,
    profile: &'a Profile,
) -> impl Iterator<Item = (&'a ServiceName, &'a Service)> {
    let all = profile.services.iter();
    all.filter(|(name, service)| service.default || recipe.with.contains(name))
}

/// How much of its owner's `max_sandboxes` it takes: one, and one for each service.
pub fn size(recipe: &Recipe, profile: &Profile) -> usize {
    1 + services(recipe, profile).count()
}

pub fn setup<'a>(recipe: &'a Recipe, profile: &'a Profile) -> Option<&'a str> {
    let command = recipe.setup.as_ref().or(profile.setup.as_ref())?;
    Some(command.as_str()).filter(|it| !it.trim().is_empty())
}

/// The same once the sandbox has its clone: the repository's commands follow the profile's.
pub fn setup_with(
    recipe: &Recipe,
    profile: &Profile,
    record: Option<&CheckoutRecord>,
) -> Option<String> {
    let needs = record
        .and_then(|it| it.devcontainer.as_ref())
        .filter(|_| recipe.setup.is_none());
    let theirs = needs
        .into_iter()
        .flat_map(|it| &it.commands)
        .map(String::as_str);
    match &Vec::from_iter(setup(recipe, profile).into_iter().chain(theirs))[..] {
        [] => None,
        [one] => Some((*one).into()),
        several => Some(Vec::from_iter(several.iter().map(|it| format!("( {it}\n)"))).join(" && ")),
    }
}

/// Whether the workdir's files are one sandbox's alone, and go with it.
pub fn has_own_workdir(profile: &Profile, owner: &UserName, name: &SandboxName) -> bool {
    let workdir = Path::new(profile.workdir.as_deref().unwrap_or(WORKSPACE));
    let mut targets = profile
        .mounts
        .iter()
        .map(|it| it.target.expand(owner, &name.to_string()));
    !targets.any(|it| workdir.starts_with(it))
        && (profile.home == Home::Own || workdir.starts_with(WORKSPACE))
}

/// Whether a new sandbox has files that others can have written.
pub fn shares_files(profile: &Profile) -> bool {
    profile.home == Home::Shared || profile.mounts.iter().any(|mount| mount.mode == Mode::Rw)
}

/// Whether its image picks its user. Shared files must have one owner, so there only the profile
/// can ask for that.
pub fn takes_images_user(recipe: &Recipe, profile: &Profile) -> bool {
    match &profile.run_as {
        Some(user) => user.is_image(),
        None => recipe.image.is_some() && !shares_files(profile),
    }
}

fn run_as(recipe: &Recipe, profile: &Profile) -> Option<RunAs> {
    match takes_images_user(recipe, profile) {
        true => recipe.run_as.clone(),
        false => profile.run_as.clone(),
    }
}

/// What the sandbox's container would be if it were made now. `None` if `ids` lacks an image.
pub fn container_spec(
    sandbox: &SandboxMeta,
    profile: &Profile,
    ids: &ImageIds,
) -> Option<ContainerSpec> {
    let recipe = &*sandbox.recipe;
    let id_of = |image: &ImageName| ids.get(&ImageSource::Named(image.clone())).cloned();
    let user = sandbox.owner.as_deref().unwrap_or_default();
    let name = sandbox.name.to_string();
    let mounts = profile.all_mounts().into_iter().map(|mount| HostMount {
        source: mount.source.map(|source| source.expand(user, &name)),
        target: mount.target.expand(user, &name),
        mode: mount.mode,
        guards_git: mount.guard_git,
    });
    let cpus = sandbox.cpus.unwrap_or(profile.cpus);
    let memory = sandbox.memory.unwrap_or(profile.memory);
    let memory = memory.min(profile.max_memory());
    let services = services(recipe, profile).map(|(name, service)| {
        Some(ServiceSpec {
            name: name.clone(),
            image: id_of(&service.image)?,
            command: service.command.clone(),
            env: service.env.clone(),
            data: service.data.clone(),
            exports: service.exports.clone(),
            memory: service.memory.unwrap_or(memory),
            run_as: service.run_as.clone().filter(|user| !user.is_image()),
        })
    });
    let tools = match &profile.tools {
        Some(image) => Some(id_of(image)?),
        None => None,
    };
    Some(ContainerSpec {
        image: ids.get(&image_source(recipe, profile))?.clone(),
        guest: &GUEST_HASH,
        run_as: run_as(recipe, profile),
        cpus: cpus.min(profile.max_cpus()),
        memory,
        pids: profile.pids.map(Into::into),
        read_only: profile.read_only,
        network: profile.network.clone(),
        runtime: profile.runtime.clone(),
        shared_home: profile.home == Home::Shared,
        mounts: mounts.collect(),
        doors: profile.doors.iter().map(|door| door.path.clone()).collect(),
        writable_sources: profile.writable_sources.clone(),
        disk: profile.disk,
        without_resolver: !profile.egress.resolver,
        tools,
        services: services.collect::<Option<_>>()?,
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Size;
    use crate::model::names::SandboxId;

    #[test]
    fn a_lowered_maximum_holds_for_a_sandbox_that_asked_for_more() {
        let sandbox = SandboxMeta {
            id: SandboxId::random(),
            owner: None,
            name: "a".parse().unwrap(),
            ephemeral: false,
            cpus: None,
            memory: Some(Size(8 << 30)),
            recipe: Default::default(),
        };
        let profile = Profile::default();
        let ids = ImageIds::from([(ImageSource::of(&profile), "i".parse().unwrap())]);
        let spec = container_spec(&sandbox, &profile, &ids).unwrap();
        assert_eq!(spec.memory, Size(2 << 30));
    }
}
