//! Decides what to do with a sandbox, free of I/O.

use crate::config::{Home, Profile};
use crate::engine::{ContainerSpec, HostMount, SandboxMeta, State};
use crate::guest::GUEST_HASH;
use crate::model::names::ImageName;

#[derive(Debug, PartialEq, Eq)]
pub enum Action<'a> {
    Create,
    Wait,
    Attach,
    /// With a new container if its profile or image has changed.
    SessionRequest,
    /// A new container around the same files.
    Recreate,
    Refuse(&'a str),
}

/// What a login does to a sandbox in `state`. `None` is one that does not exist.
pub fn next(state: Option<&State>) -> Action<'_> {
    match state {
        None => Action::Create,
        Some(State::Starting) => Action::Wait,
        Some(State::Running) => Action::Attach,
        Some(State::Stopped) => Action::SessionRequest,
        Some(State::Broken) => Action::Recreate,
        Some(State::Unknown(why)) => Action::Refuse(why),
    }
}

/// What the sandbox's container would be if it were made now.
pub fn spec(sandbox: &SandboxMeta, profile: &Profile, image: ImageName) -> ContainerSpec {
    let (user, name) = (
        sandbox.owner.as_deref().unwrap_or_default(),
        sandbox.name.to_string(),
    );
    let mounts = profile.all_mounts().into_iter().map(|mount| HostMount {
        source: mount.source.map(|source| source.expand(user, &name)),
        target: mount.target.expand(user, &name),
        mode: mount.mode,
    });
    ContainerSpec {
        image,
        guest: &GUEST_HASH,
        run_as: profile.run_as.clone(),
        cpus: sandbox.cpus.unwrap_or(profile.cpus).min(profile.max_cpus()),
        memory: sandbox
            .memory
            .unwrap_or(profile.memory)
            .min(profile.max_memory()),
        pids: profile.pids.map(Into::into),
        read_only: profile.read_only,
        network: profile.network.clone(),
        runtime: profile.runtime.clone(),
        shared_home: profile.home == Home::Shared,
        mounts: mounts.collect(),
        doors: profile.doors.iter().map(|door| door.path.clone()).collect(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Size;
    use crate::model::names::SandboxId;

    #[test]
    fn each_state_has_its_action() {
        for (state, action) in [
            (None, Action::Create),
            (Some(State::Starting), Action::Wait),
            (Some(State::Running), Action::Attach),
            (Some(State::Stopped), Action::SessionRequest),
            (Some(State::Broken), Action::Recreate),
            (Some(State::Unknown("why".into())), Action::Refuse("why")),
        ] {
            assert_eq!(next(state.as_ref()), action);
        }
    }

    #[test]
    fn a_lowered_maximum_holds_for_a_sandbox_that_asked_for_more() {
        let (name, memory) = ("a".parse().unwrap(), Some(Size(8 << 30)));
        let sandbox = SandboxMeta {
            id: SandboxId::random(),
            owner: None,
            name,
            ephemeral: false,
            cpus: None,
            memory,
        };
        assert_eq!(
            spec(&sandbox, &Profile::default(), "i".parse().unwrap()).memory,
            Size(2 << 30)
        );
    }
}
