//! `profiles`: lists the profiles that the caller may use.

use serde::Serialize;

use crate::auth::Action;
use crate::config::{Cpus, Profile, Size};
use crate::control::command::{Command, Context, Reply};
use crate::control::gate::{Authorized, Gate};
use crate::control::output::{Caller, Table, View, hanging};
use crate::control::words::Words;
use crate::model::error::Error;
use crate::model::images::ImagePattern;
use crate::model::names::{ProfileName, ResourceName, ServiceName};
use crate::sandbox::ImageSource;

#[derive(clap::Args)]
pub struct Profiles;

#[derive(Serialize)]
pub struct ProfileList(Vec<ProfileView>);

#[derive(Serialize)]
struct ProfileView {
    name: ProfileName,
    kind: &'static str,
    #[serde(flatten)]
    origin: Origin,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Origin {
    Container {
        container: ResourceName,
    },
    Image {
        image: String,
        /// What `--image` and `--with` take.
        #[serde(skip_serializing_if = "Vec::is_empty")]
        images: Vec<ImagePattern>,
        #[serde(skip_serializing_if = "Vec::is_empty")]
        services: Vec<ServiceName>,
        cpus: Cpus,
        memory: Size,
        max_cpus: Cpus,
        max_memory: Size,
    },
}

impl Command for Profiles {
    type Subject = ();
    type View = ProfileList;
    const PROGRESS: &'static str = "listing profiles";
    const SKIPS_PENDING_LINE: bool = true;

    fn audit_words(&self, _: &mut Words) {}

    async fn authorize(&self, gate: &mut Gate<'_>) -> Result<Authorized<()>, Error> {
        gate.own(Action::ListProfiles)
    }

    async fn run(self, (): (), context: Context<'_>) -> Result<Reply<ProfileList>, Error> {
        let views = context
            .permit
            .profiles()
            .map(|(name, profile)| view_of(name, profile));
        Ok(Reply::Show(ProfileList(views.collect())))
    }
}

fn view_of(name: &ProfileName, profile: &Profile) -> ProfileView {
    let origin = match profile.container.clone() {
        Some(container) => Origin::Container { container },
        None => Origin::Image {
            image: ImageSource::of(profile).to_string(),
            images: profile.images.clone(),
            services: profile.services.keys().cloned().collect(),
            cpus: profile.cpus,
            memory: profile.memory,
            max_cpus: profile.max_cpus(),
            max_memory: profile.max_memory(),
        },
    };
    ProfileView {
        name: name.clone(),
        kind: profile.kind(),
        origin,
    }
}

impl View for ProfileList {
    fn text(&self, _: &Caller) -> String {
        let mut table = Table::new(["NAME", "KIND", "FROM", "CPUS", "MEMORY"]);
        for ProfileView { name, kind, origin } in &self.0 {
            match origin {
                Origin::Container { container } => table.row([name, kind, container, "-", "-"]),
                Origin::Image {
                    image,
                    cpus,
                    memory,
                    ..
                } => {
                    table.row([name, kind, image, &cpus.to_string(), &memory.to_string()]);
                }
            }
        }
        let mut text = table.render();
        for ProfileView { name, origin, .. } in &self.0 {
            if let Origin::Image {
                images, services, ..
            } = origin
            {
                text += &choices(name, "--image", images);
                text += &choices(name, "--with", services);
            }
        }
        text
    }
}

fn choices(profile: &ProfileName, flag: &str, choices: &[impl ToString]) -> String {
    match choices {
        [] => String::new(),
        _ => hanging(
            &format!("{profile} takes {flag}"),
            choices.iter().map(ToString::to_string),
        ),
    }
}
