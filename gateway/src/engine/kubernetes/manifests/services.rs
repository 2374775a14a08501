//! The containers of a sandbox's services, which share its Pod and so its loopback.

use arq_wire::GUEST_PATH;
use arq_wire::pod::{FILES, RUNTIME_DIR, SERVICE_VARIABLES, SOURCES, VOLUMES, service_key};
use k8s_openapi::api::core::v1::{Container, EmptyDirVolumeSource, Volume};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;

use super::container::{
    RUNTIME_VOLUME, container, empty_dir, literal, mount, mount_part, read_only, resources,
    source_volume, variable,
};
use crate::engine::service::SCRATCH_FOLDERS;
use crate::engine::{ContainerSpec, ServiceSpec};

/// The volume that has the services' data, beside the folder that the sandbox sees.
const DATA_VOLUME: &str = "workspace";

/// A service with the user that it runs as, which a Pod must give as numbers.
pub struct PodService<'a> {
    pub spec: &'a ServiceSpec,
    pub uid: u32,
    pub gid: u32,
}

impl PodService<'_> {
    /// Writes its user files, and fills a new folder for its data: from the image, or with
    /// `is_fork` from the source's.
    pub fn furnish(&self, is_fork: bool) -> Container {
        let ServiceSpec {
            name, image, data, ..
        } = self.spec;
        let mut mounts = vec![
            mount(RUNTIME_VOLUME, RUNTIME_DIR),
            mount(DATA_VOLUME, &format!("{VOLUMES}/{DATA_VOLUME}")),
        ];
        if is_fork {
            let source = mount(
                &source_volume(DATA_VOLUME),
                &format!("{SOURCES}/{DATA_VOLUME}"),
            );
            mounts.push(read_only(source));
        }
        let user = format!("{}:{}", self.uid, self.gid);
        let data = data.as_deref().unwrap_or_default();
        let command = [GUEST_PATH, "furnish-service", name, &user, data];
        container(&format!("furnish-{name}"), image, &command, mounts)
    }

    /// The service itself, and the volumes that only it has.
    pub fn server(&self, sandbox: &ContainerSpec) -> (Container, Vec<Volume>) {
        let key = service_key(&self.spec.name);
        let in_memory = EmptyDirVolumeSource {
            medium: Some("Memory".into()),
            size_limit: Some(Quantity(self.spec.tmpfs_bytes().to_string())),
        };
        let mut mounts = Vec::new();
        let mut volumes = Vec::new();
        for (index, path) in SCRATCH_FOLDERS.into_iter().chain(["/dev/shm"]).enumerate() {
            let name = format!("scratch{index}-{key}");
            mounts.push(mount(&name, path));
            volumes.push(empty_dir(&name, in_memory.clone()));
        }
        for kind in ["passwd", "group"] {
            let file = mount_part(
                RUNTIME_VOLUME,
                &format!("{key}-{kind}"),
                &format!("/etc/{kind}"),
            );
            mounts.push(read_only(file));
        }
        let data = self.spec.data.iter();
        mounts.extend(data.map(|path| mount_part(DATA_VOLUME, &format!("{key}/{FILES}"), path)));

        let blanked = SERVICE_VARIABLES.map(|name| variable(name, ""));
        let own = self
            .spec
            .env
            .iter()
            .map(|(name, value)| variable(name, value));
        let arguments = self.spec.command.as_ref();
        let mut server = Container {
            command: None,
            args: arguments.map(|words| words.iter().map(|word| literal(word)).collect()),
            working_dir: None,
            env: Some(blanked.into_iter().chain(own).collect()),
            ..container(&key, &self.spec.image, &[], mounts)
        };
        let security = server.security_context.get_or_insert_default();
        security.read_only_root_filesystem = Some(sandbox.read_only);
        (server, volumes)
    }

    /// Gives one of its containers its user and its limits.
    pub fn confine(
        &self,
        mut container: Container,
        sandbox: &ContainerSpec,
        request_percent: u32,
    ) -> Container {
        let security = container.security_context.get_or_insert_default();
        security.run_as_user = Some(self.uid.into());
        security.run_as_group = Some(self.gid.into());
        let millicpus = sandbox.cpus.thousandths();
        container.resources = Some(resources(millicpus, self.spec.memory.0, request_percent));
        container
    }
}

/// Holds the services back until `address` stops answering, which shows that the Pod's NetworkPolicy
/// is in force. A service can be made to run what a sandbox has put into its data.
pub fn wait_for_isolation(gateway_image: &str, address: &str) -> Container {
    let mounts = vec![read_only(mount(RUNTIME_VOLUME, RUNTIME_DIR))];
    let command = [GUEST_PATH, "await-cut-off", address];
    container("isolation", gateway_image, &command, mounts)
}
