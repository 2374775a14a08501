//! What one gateway has made on the engine, found by its label and removed with the value.

use crate::docker;
use crate::run::{RUN, unique};

/// A value of the setting `instance`. The janitor knows those of its run by their start.
pub struct Instance {
    pub name: String,
}

impl Instance {
    pub(crate) fn new() -> Self {
        Self {
            name: format!("t-{}-{}", RUN.id, unique()),
        }
    }

    /// The ids of its containers, running or not, that also have these labels.
    #[track_caller]
    pub fn containers(&self, labels: &[&str]) -> Vec<String> {
        self.list(&["container", "ls", "--all"], labels)
    }

    /// The names of its volumes that also have these labels.
    #[track_caller]
    pub fn volumes(&self, labels: &[&str]) -> Vec<String> {
        self.list(&["volume", "ls"], labels)
    }

    /// The ids of the images that it built.
    #[track_caller]
    pub fn images(&self) -> Vec<String> {
        self.list(&["image", "ls"], &[])
    }

    /// The id of the one container of the sandbox with this name.
    #[track_caller]
    pub fn container(&self, sandbox: &str) -> String {
        let mut found = self.containers(&["arq.role=sandbox", &format!("arq.name={sandbox}")]);
        assert_eq!(found.len(), 1, "containers of {sandbox}: {found:?}");
        found.remove(0)
    }

    /// Whether it has no container and no volume.
    #[track_caller]
    pub fn is_empty(&self) -> bool {
        self.containers(&[]).is_empty() && self.volumes(&[]).is_empty()
    }

    fn filter(&self) -> String {
        format!("--filter=label=arq.instance={}", self.name)
    }

    #[track_caller]
    fn list(&self, command: &[&str], labels: &[&str]) -> Vec<String> {
        let listing = docker(command.iter().copied())
            .args(["--quiet", &self.filter()])
            .args(labels.iter().map(|label| format!("--filter=label={label}")));
        listing.run().ok().lines().map(String::from).collect()
    }
}

impl Drop for Instance {
    /// Tries once, and leaves to the janitor whatever is busy.
    fn drop(&mut self) {
        let steps: [(&[&str], &[&str]); 3] = [
            (&["ps", "--all"], &["rm", "--force", "--volumes"]),
            (&["volume", "ls"], &["volume", "rm"]),
            (&["images"], &["rmi", "--force"]),
        ];
        for (list, remove) in steps {
            let listing = docker(list.iter().copied()).args(["--quiet", &self.filter()]);
            let ids = listing.run().text();
            if !ids.is_empty() {
                docker(remove.iter().copied()).args(ids.lines()).run();
            }
        }
    }
}
