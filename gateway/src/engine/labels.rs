//! The names and labels of this gateway's containers and volumes.

use std::collections::HashMap;

use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use super::{Recipe, SandboxMeta};
use crate::model::digest;
use crate::model::names::{Instance, ProfileName, SandboxId, UserName};

pub type Labels = HashMap<String, String>;

const FORMAT: &str = "1";
/// Tells `--setup ""`, which turns the profile's set-up off, from no `--setup`.
const SETUP_PREFIX: &str = "sh:";
pub const ROLE: &str = "arq.role";
pub const ID: &str = "arq.id";
pub const SPEC_HASH: &str = "arq.shape";
/// On a nested volume, the role of the volume that it lies in, and its path from there.
pub const BASE: &str = "arq.base";
pub const PATH: &str = "arq.path";
/// On a service's container and volume, its name.
pub const SERVICE: &str = "arq.service";

pub mod role {
    pub const SANDBOX: &str = "sandbox";
    /// A container that gives access to volumes for a moment.
    pub const HELPER: &str = "helper";
    pub const WORKSPACE: &str = "workspace";
    pub const HOME: &str = "home";
    pub const SHARED_HOME: &str = "shared-home";
    /// The volume with the guest, the files for /etc, and on Docker /tmp.
    pub const RUNTIME: &str = "kit";
    /// The volume at an image's `VOLUME` inside the workspace or home.
    pub const NESTED: &str = "nested";
    /// An empty volume which says that a nested one is not whole yet.
    pub const FILLING: &str = "filling";
    /// The volume with the agents of one `tools` image.
    pub const TOOLS: &str = "tools";
    /// The container of one of a sandbox's services.
    pub const SERVICE: &str = "service";
    /// The volume with a service's data.
    pub const DATA: &str = "data";
}

pub fn label<'a>(labels: &'a Labels, key: &str) -> &'a str {
    labels.get(key).map_or("", String::as_str)
}

pub fn is_too_new(labels: &Labels) -> bool {
    label(labels, "arq.format") != FORMAT
}

/// The inverse of [`Naming::labels`].
pub fn sandbox_of(labels: &Labels) -> Option<SandboxMeta> {
    let get = |key| label(labels, key);
    Some(SandboxMeta {
        id: get(ID).parse().ok()?,
        owner: get("arq.owner").parse().ok(),
        name: get("arq.name").parse().ok()?,
        ephemeral: get("arq.lifetime") == "ephemeral",
        cpus: get("arq.cpus").parse().ok(),
        memory: get("arq.memory").parse().ok(),
        recipe: recipe_of(labels).into(),
    })
}

/// A label that is missing reads as an empty one, which is the profile's choice.
fn recipe_of(labels: &Labels) -> Recipe {
    let setup = label(labels, "arq.setup").strip_prefix(SETUP_PREFIX);
    let with = label(labels, "arq.with").split(',');
    Recipe {
        image: label(labels, "arq.image").parse().ok(),
        setup: setup.map(|it| percent_decode_str(it).decode_utf8_lossy().into_owned()),
        with: with.filter_map(|name| name.parse().ok()).collect(),
        run_as: label(labels, "arq.run-as").parse().ok(),
        checkout: serde_json::from_str(
            &percent_decode_str(label(labels, "arq.repo")).decode_utf8_lossy(),
        )
        .ok(),
    }
}

/// The command and the JSON are percent-encoded, so that each label stays one word for a backup script.
fn recipe_labels(recipe: &Recipe) -> [(&'static str, String); 5] {
    let Recipe {
        image,
        setup,
        with,
        run_as,
        checkout,
    } = recipe;
    let checkout = checkout
        .as_ref()
        .and_then(|it| serde_json::to_string(it).ok())
        .unwrap_or_default();
    let setup = setup.as_ref().map(|command| {
        format!(
            "{SETUP_PREFIX}{}",
            utf8_percent_encode(command, NON_ALPHANUMERIC)
        )
    });
    let with: Vec<&str> = with.iter().map(|name| &**name).collect();
    [
        ("arq.image", image.as_deref().unwrap_or_default().to_owned()),
        ("arq.setup", setup.unwrap_or_default()),
        ("arq.with", with.join(",")),
        (
            "arq.repo",
            utf8_percent_encode(&checkout, NON_ALPHANUMERIC).to_string(),
        ),
        (
            "arq.run-as",
            run_as.as_deref().unwrap_or_default().to_owned(),
        ),
    ]
}

pub trait Naming {
    fn instance(&self) -> &Instance;

    fn container_name(&self, id: &SandboxId) -> String {
        format!("arq-{}-{id}", self.instance())
    }

    fn volume_name(&self, id: &SandboxId, role: &str) -> String {
        format!("arq-{}-{id}-{role}", self.instance())
    }

    fn shared_home_name(&self, owner: &UserName, profile: &ProfileName) -> String {
        format!(
            "arq-{}-home-{}",
            self.instance(),
            digest::short([&**owner, &**profile])
        )
    }

    /// Every key is set, even if empty, as a container would otherwise inherit it from its image.
    fn labels(&self, sandbox: &SandboxMeta, role: &str) -> Labels {
        let shown = |value: Option<String>| value.unwrap_or_default();
        let shared = role == role::SHARED_HOME;
        let pairs = [
            ("arq.format", FORMAT.to_owned()),
            (ROLE, role.to_owned()),
            (
                ID,
                if shared {
                    String::new()
                } else {
                    sandbox.id.to_string()
                },
            ),
            (
                "arq.owner",
                shown(sandbox.owner.as_ref().map(ToString::to_string)),
            ),
            (
                "arq.name",
                if shared {
                    sandbox.name.profile.to_string()
                } else {
                    sandbox.name.to_string()
                },
            ),
            (
                "arq.lifetime",
                if sandbox.ephemeral {
                    "ephemeral"
                } else {
                    "persistent"
                }
                .to_owned(),
            ),
            ("arq.cpus", shown(sandbox.cpus.map(|cpus| cpus.to_string()))),
            (
                "arq.memory",
                shown(sandbox.memory.map(|memory| memory.0.to_string())),
            ),
        ];
        let none = Recipe::default();
        pairs
            .into_iter()
            .chain(recipe_labels(if shared { &none } else { &sandbox.recipe }))
            .map(|(key, value)| (key.to_owned(), value))
            .chain(self.own_label())
            .collect()
    }

    /// For an object that is no one sandbox's or user's.
    fn shared_labels(&self, role: &str) -> Labels {
        let mut labels = self.own_label();
        labels.insert("arq.format".into(), FORMAT.into());
        labels.insert(ROLE.into(), role.into());
        labels
    }

    fn own_label(&self) -> Labels {
        HashMap::from([("arq.instance".to_owned(), self.instance().to_string())])
    }
}
