//! The flags that say what a new sandbox is made of, for every command that can make one.

use std::collections::BTreeMap;

use super::command::Context;
use super::repo_args::RepoArgs;
use crate::auth::Target;
use crate::config::Profile;
use crate::engine::Recipe;
use crate::model::error::Error;
use crate::model::images;
use crate::model::names::{ImageName, ProfileName, ServiceName};
use crate::sandbox::check_image;

/// The command is kept in a label, and an engine limits their size.
const MAX_SETUP: usize = 16 << 10;

#[derive(clap::Args)]
pub struct RecipeArgs {
    /// One of the profile's `images`, in the place of its own
    #[arg(long)]
    image: Option<ImageName>,
    /// A shell command to run once, in the place of the profile's `setup`
    #[arg(long, value_name = "COMMAND")]
    setup: Option<String>,
    /// One of the profile's services, to run beside it; may be repeated
    #[arg(long, value_name = "SERVICE")]
    with: Vec<ServiceName>,
    #[command(flatten)]
    pub repo: RepoArgs,
}

impl RecipeArgs {
    /// The recipe, if the target's profile allows it.
    pub async fn checked(self, target: &Target, context: &Context<'_>) -> Result<Recipe, Error> {
        let Self {
            image,
            setup,
            mut with,
            repo,
        } = self;
        let (profile, name) = (&target.profile, &target.name.profile);
        let image = image.as_ref().map(images::with_tag);
        if let Some(image) = &image {
            check_image(profile, name, image)?;
        }
        if let Some(command) = &setup {
            check_setup(command)?;
        }
        with.sort();
        with.dedup();
        check_services(profile, name, &with)?;
        Ok(Recipe {
            image,
            setup,
            with,
            run_as: None,
            checkout: repo.checked(target, context).await?.map(Box::new),
        })
    }
}

pub fn check_setup(command: &str) -> Result<(), Error> {
    if command.contains('\0') {
        return Err(Error::invalid("a set-up command cannot hold a NUL byte"));
    }
    if command.len() > MAX_SETUP {
        let error = Error::limit(format!("a set-up command can be at most {MAX_SETUP} bytes"));
        return Err(error.with_hint("put the rest in a script"));
    }
    Ok(())
}

fn check_services(
    profile: &Profile,
    name: &ProfileName,
    with: &[ServiceName],
) -> Result<(), Error> {
    let mut ports = BTreeMap::new();
    for wanted in with {
        let Some(service) = profile.services.get(wanted) else {
            let names = Vec::from_iter(profile.services.keys().map(|it| &**it));
            let hint = match names.join(", ").as_str() {
                "" => "ask the gateway's operator to add it".into(),
                names => format!("it has {names}"),
            };
            let message = format!("the profile {name} has no service {wanted}");
            return Err(Error::not_found(message).with_hint(hint));
        };
        if let Some(port) = service.port
            && let Some(other) = ports.insert(port, wanted)
        {
            let message = format!("the services {other} and {wanted} both need port {port}");
            return Err(Error::invalid(message).with_hint("choose one"));
        }
    }
    Ok(())
}
