//! Works out from a profile what a sandbox's container should be, free of I/O.

use crate::config::{Config, Home, Profile};
use crate::engine::{ContainerSpec, HostMount, Runtimes, SandboxMeta};
use crate::guest::GUEST_HASH;
use crate::model::error::Error;
use crate::model::names::{ImageName, ProfileName};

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

/// What the sandbox's container would be if it were made now, from the image with this id.
pub fn container_spec(sandbox: &SandboxMeta, profile: &Profile, image: ImageName) -> ContainerSpec {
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
    ContainerSpec {
        image,
        guest: &GUEST_HASH,
        run_as: profile.run_as.clone(),
        cpus: cpus.min(profile.max_cpus()),
        memory: memory.min(profile.max_memory()),
        pids: profile.pids.map(Into::into),
        read_only: profile.read_only,
        network: profile.network.clone(),
        runtime: profile.runtime.clone(),
        shared_home: profile.home == Home::Shared,
        mounts: mounts.collect(),
        doors: profile.doors.iter().map(|door| door.path.clone()).collect(),
        writable_sources: profile.writable_sources.clone(),
        without_resolver: !profile.egress.resolver,
    }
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
        };
        let spec = container_spec(&sandbox, &Profile::default(), "i".parse().unwrap());
        assert_eq!(spec.memory, Size(2 << 30));
    }
}
