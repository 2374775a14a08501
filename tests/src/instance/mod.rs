//! What one gateway has made on the engine, found by its label and removed with the value.
//!
//! On Kubernetes a container is a Pod, and a volume is a claim.

mod docker;
mod kubernetes;

use serde_json::Value;

use crate::Cmd;
use crate::run::{RUN, unique};

/// One instance's objects, through the engine's own command. A label is `KEY=VALUE`.
trait Objects: Send + Sync {
    fn containers(&self, labels: &[&str]) -> Vec<String>;
    fn volumes(&self, labels: &[&str]) -> Vec<String>;
    fn images(&self) -> Vec<String>;
    fn volume_roles(&self) -> &'static [&'static str];
    fn describe(&self, container: &str) -> Value;
    fn labels(&self, container: &str) -> Value;
    fn runs(&self, container: &str) -> bool;
    fn exec(&self, container: &str) -> Cmd;
    fn kill(&self, container: &str);
    fn remove(&self, container: &str);
    /// Whether a stopped sandbox still has a container.
    fn keeps_stopped(&self) -> bool;
    /// Tries once, and leaves to the janitor whatever is busy.
    fn clear(&self);
}

/// A value of the setting `instance`. The janitor knows those of its run by their start.
pub struct Instance {
    pub name: String,
    objects: Box<dyn Objects>,
}

fn new_name() -> (String, String) {
    let name = format!("t-{}-{}", RUN.id, unique());
    let selector = format!("arq.instance={name}");
    (name, selector)
}

impl Instance {
    pub(crate) fn on_docker() -> Self {
        let (name, selector) = new_name();
        let objects = Box::new(docker::Docker { selector });
        Self { name, objects }
    }

    pub(crate) fn in_namespace(namespace: &str) -> Self {
        let (name, selector) = new_name();
        let objects = Box::new(kubernetes::Kubernetes {
            selector,
            namespace: namespace.into(),
        });
        Self { name, objects }
    }

    /// The ids of its containers, running or not, that also have these labels.
    pub fn containers(&self, labels: &[&str]) -> Vec<String> {
        self.objects.containers(labels)
    }

    /// The names of its volumes that also have these labels.
    pub fn volumes(&self, labels: &[&str]) -> Vec<String> {
        self.objects.volumes(labels)
    }

    /// The ids of the images that it built.
    pub fn images(&self) -> Vec<String> {
        self.objects.images()
    }

    /// The `arq.role` of each volume that a persistent sandbox has.
    pub fn volume_roles(&self) -> &'static [&'static str] {
        self.objects.volume_roles()
    }

    /// Whether it has no container and no volume.
    pub fn is_empty(&self) -> bool {
        self.containers(&[]).is_empty() && self.volumes(&[]).is_empty()
    }

    /// The id of the one container of the sandbox with this name.
    #[track_caller]
    pub fn container(&self, sandbox: &str) -> String {
        let mut found = self.containers_of(sandbox);
        assert_eq!(found.len(), 1, "containers of {sandbox}: {found:?}");
        found.remove(0)
    }

    /// Whether the engine runs the sandbox, which must exist.
    #[track_caller]
    pub fn is_running(&self, sandbox: &str) -> bool {
        if self.objects.keeps_stopped() {
            return self.runs(&self.container(sandbox));
        }
        match &self.containers_of(sandbox)[..] {
            [container] => self.runs(container),
            [] => {
                let volumes = self.volumes(&[&format!("arq.name={sandbox}")]);
                assert!(!volumes.is_empty(), "nothing is left of {sandbox}");
                false
            }
            several => panic!("containers of {sandbox}: {several:?}"),
        }
    }

    /// Whether a container with this id exists and runs.
    pub fn runs(&self, container: &str) -> bool {
        self.objects.runs(container)
    }

    /// All that the engine says of a sandbox's container, in the engine's own format.
    #[track_caller]
    pub fn describe(&self, sandbox: &str) -> Value {
        self.objects.describe(&self.container(sandbox))
    }

    /// The labels of a sandbox's container. A Pod has them as annotations.
    #[track_caller]
    pub fn labels(&self, sandbox: &str) -> Value {
        self.objects.labels(&self.container(sandbox))
    }

    /// A command in the container with this id, run by the engine and not through the gateway.
    pub fn exec(&self, container: &str, command: &[&str]) -> Cmd {
        self.objects.exec(container).args(command)
    }

    /// Ends a sandbox's processes behind the gateway's back.
    #[track_caller]
    pub fn kill(&self, sandbox: &str) {
        self.objects.kill(&self.container(sandbox));
    }

    /// Removes a sandbox's container behind the gateway's back, and leaves its volumes.
    #[track_caller]
    pub fn remove_container(&self, sandbox: &str) {
        self.objects.remove(&self.container(sandbox));
    }

    fn containers_of(&self, sandbox: &str) -> Vec<String> {
        self.containers(&["arq.role=sandbox", &format!("arq.name={sandbox}")])
    }
}

impl Drop for Instance {
    fn drop(&mut self) {
        self.objects.clear();
    }
}
