//! An instance's containers, volumes and images, through `docker`.

use serde_json::Value;

use super::Objects;
use crate::{Cmd, docker};

pub(super) struct Docker {
    pub selector: String,
}

impl Docker {
    fn listing(&self, command: &[&str], labels: &[&str]) -> Cmd {
        let labels = labels.iter().copied().chain([self.selector.as_str()]);
        docker(command.iter().copied())
            .arg("--quiet")
            .args(labels.map(|label| format!("--filter=label={label}")))
    }

    fn list(&self, command: &[&str], labels: &[&str]) -> Vec<String> {
        let ids = self.listing(command, labels).run().ok();
        ids.lines().map(String::from).collect()
    }
}

impl Objects for Docker {
    fn containers(&self, labels: &[&str]) -> Vec<String> {
        self.list(&["container", "ls", "--all"], labels)
    }

    fn volumes(&self, labels: &[&str]) -> Vec<String> {
        self.list(&["volume", "ls"], labels)
    }

    fn images(&self) -> Vec<String> {
        self.list(&["image", "ls"], &[])
    }

    fn volume_roles(&self) -> &'static [&'static str] {
        &["workspace", "home", "kit"]
    }

    fn describe(&self, container: &str) -> Value {
        docker(["container", "inspect", container]).run().json()[0].take()
    }

    fn labels(&self, container: &str) -> Value {
        self.describe(container)["Config"]["Labels"].take()
    }

    fn runs(&self, container: &str) -> bool {
        let state = docker(["inspect", "--format={{.State.Status}}", container]).run();
        state.text() == "running"
    }

    fn exec(&self, container: &str) -> Cmd {
        docker(["exec", container])
    }

    fn kill(&self, container: &str) {
        docker(["kill", container]).run().ok();
    }

    fn remove(&self, container: &str) {
        docker(["rm", "--force", container]).run().ok();
    }

    fn keeps_stopped(&self) -> bool {
        true
    }

    fn clear(&self) {
        let steps: [(&[&str], &[&str]); 3] = [
            (&["ps", "--all"], &["rm", "--force", "--volumes"]),
            (&["volume", "ls"], &["volume", "rm"]),
            (&["images"], &["rmi", "--force"]),
        ];
        for (list, remove) in steps {
            let ids = self.listing(list, &[]).run().text();
            if !ids.is_empty() {
                docker(remove.iter().copied()).args(ids.lines()).run();
            }
        }
    }
}
