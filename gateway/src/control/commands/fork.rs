//! `fork`: creates a sandbox with a copy of another's files, of now or of a checkpoint.

use tokio::sync::oneshot;

use super::file_jobs::{INEXACT, NO_PLACE, note_paths, persistent};
use super::new::{Created, create_with_progress, shown};
use super::setup::KeptHosts;
use crate::auth::{Action, Target};
use crate::checkpoint::login_files;
use crate::control::command::{Command, Context, Reply};
use crate::control::gate::{Authorized, Gate};
use crate::control::name_arg::{MomentArg, NameArg};
use crate::control::words::Words;
use crate::engine::{Checkout, Recipe, root};
use crate::files::{Files, Filling, job};
use crate::model::error::Error;
use crate::sandbox::{CreateSource, Fill, Filler, Sandbox, check_image};

#[derive(clap::Args)]
pub struct Fork {
    #[arg(value_name = "SANDBOX[@N]")]
    sandbox: MomentArg,
    /// PROFILE.NAME, of the same profile or of another
    new: NameArg,
}

impl Command for Fork {
    type Subject = (Sandbox, Target);
    type View = Created;
    const PROGRESS: &'static str = "copying the sandbox";

    fn audit_words(&self, words: &mut Words) {
        words.moment(&self.sandbox).name(&self.new).rest();
    }

    async fn authorize(&self, gate: &mut Gate<'_>) -> Result<Authorized<Self::Subject>, Error> {
        let source = persistent(gate, Action::Fork, &self.sandbox.sandbox, "be forked").await?;
        Ok(source.and(gate.new_sandbox(Action::Create, &self.new)?))
    }

    async fn run(
        self,
        (from, target): Self::Subject,
        mut context: Context<'_>,
    ) -> Result<Reply<Created>, Error> {
        let (services, number) = (context.services, self.sandbox.number()?);
        let is_same_profile = target.name.profile == from.meta.name.profile;
        let made = if number.is_none() && is_same_profile {
            let _steady = services
                .checkpoints
                .steady(&services.sandboxes, &from)
                .await?;
            create_with_progress(&target, CreateSource::Fork(from.meta.clone()), &mut context)
                .await?
        } else {
            fill_from(&from, number, &target, &mut context).await?
        };
        let hosts = KeptHosts::since(&[], &context, &made.meta.id);
        // A fork runs no set-up, and needs the hosts that its source's has found.
        if is_same_profile && target.profile.egress.keep_setup_hosts {
            services
                .egress
                .copy_grants(&context.caller.user, &from.meta.id, &made.meta.id)
                .await?;
        }
        shown(made, hosts, context).await
    }
}

/// Makes the sandbox as `new` would, and then writes the files into it.
async fn fill_from(
    from: &Sandbox,
    number: Option<u32>,
    target: &Target,
    context: &mut Context<'_>,
) -> Result<Sandbox, Error> {
    let (checkpoints, sandboxes) = (&context.services.checkpoints, &context.services.sandboxes);
    let profile = &from.meta.name.profile;
    let is_same_profile = target.name.profile == *profile;
    let excluded = login_files(context.permit.config().profiles.get(profile));
    let source = checkpoints
        .source(sandboxes, &context.caller.user, from, number, excluded)
        .await?;
    let has_conversation = is_same_profile
        && sandboxes.has_run(&from.meta.id)
        && !checkpoints
            .find(&from.reference(), number)?
            .is_before_any_conversation();
    let (report, paths) = oneshot::channel();
    let fill: Fill = Box::new(move |connection| {
        Box::pin(job::run(move |job| {
            let mut filling = Filling::new(Files::open(job, connection)?);
            if !is_same_profile {
                filling.add_to(root::HOME);
            }
            let inexact = source.send(job, &mut filling)?;
            let _ = report.send((inexact, filling.finish()?));
            Ok(())
        }))
    });
    let recipe = match is_same_profile {
        true => (*from.meta.recipe).clone(),
        false => recipe_in(target, &from.meta.recipe, context).await,
    };
    let source = CreateSource::Filled {
        cpus: from.meta.cpus.filter(|_| is_same_profile),
        memory: from.meta.memory.filter(|_| is_same_profile),
        recipe,
        from: Some(from.meta.clone().into()),
        filler: Filler::new(fill),
    };
    let made = create_with_progress(target, source, context).await?;
    if has_conversation {
        sandboxes.note_run(&made.meta.id).await;
    }
    let (inexact, left_out) = paths.await.unwrap_or_default();
    note_paths(context.console, INEXACT, &inexact).await;
    note_paths(context.console, NO_PLACE, &left_out).await;
    Ok(made)
}

/// As much of a recipe as another profile allows. The user is told of the rest.
async fn recipe_in(target: &Target, recipe: &Recipe, context: &Context<'_>) -> Recipe {
    let (profile, name) = (&target.profile, &target.name.profile);
    let mut recipe = Recipe {
        run_as: None,
        ..recipe.clone()
    };
    let is_reachable = |it: &Checkout| it.all().all(|it| profile.git.forges.contains(&it.forge));
    let mut lost = Vec::new();
    lost.extend(
        recipe
            .image
            .take_if(|it| check_image(profile, name, it).is_err())
            .map(|it| format!("the image {it}")),
    );
    lost.extend(
        recipe
            .checkout
            .take_if(|it| !is_reachable(it))
            .map(|_| "the repository's forge".into()),
    );
    let services = recipe
        .with
        .extract_if(.., |it| !profile.services.contains_key(it));
    lost.extend(services.map(|it| format!("the service {it}")));
    if !lost.is_empty() {
        let note = format!(
            "the fork goes without {}, which the profile {name} does not have",
            lost.join(" and ")
        );
        context.console.note(&note).await;
    }
    recipe
}
