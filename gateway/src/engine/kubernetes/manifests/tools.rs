//! Adds the agents of a profile's `tools` to a Pod, which has a copy of its own.

use arq_wire::GUEST_PATH;
use arq_wire::pod::RUNTIME_DIR;
use arq_wire::tools::HAS_TOOLS;
use k8s_openapi::api::core::v1::Container;

use super::container::{RUNTIME_VOLUME, container, mount, mount_part, read_only, variable};
use crate::engine::ContainerSpec;
use crate::engine::tools::{self, Step};

/// Gives `sandbox` the agents. Returns the containers that must run first, each named for its [`Step`].
pub fn add(spec: &ContainerSpec, sandbox: &mut Container) -> Vec<Container> {
    if spec.tools.is_some() {
        let variables = sandbox.env.get_or_insert_default();
        variables.push(variable(HAS_TOOLS, "1"));
    }
    let Some(image) = tools::image_to_add(spec) else {
        return Vec::new();
    };
    let folders = || {
        tools::folders(spec)
            .map(|(folder, path)| read_only(mount_part(RUNTIME_VOLUME, &folder, path)))
    };
    let mounts = sandbox.volume_mounts.get_or_insert_default();
    mounts.extend(folders());

    let step = |step: Step, image: &str, mounts| {
        container(step.command(), image, &[GUEST_PATH, step.command()], mounts)
    };
    let runtime = mount(RUNTIME_VOLUME, RUNTIME_DIR);
    let as_in_sandbox = [read_only(runtime.clone())].into_iter().chain(folders());
    vec![
        step(Step::Copy, image, vec![runtime]),
        step(Step::Try, &spec.image, as_in_sandbox.collect()),
    ]
}
