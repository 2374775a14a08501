//! `import`: makes a sandbox from a tar on stdin.

use tokio::io::AsyncWriteExt;
use tokio::sync::oneshot;

use super::file_jobs::{NO_PLACE, PIPE_SIZE, note_paths};
use super::new::{Created, created};
use crate::auth::{Action, Target};
use crate::control::command::{Command, Context, Reply};
use crate::control::gate::{Authorized, Gate};
use crate::control::name_arg::NameArg;
use crate::control::output::Console;
use crate::control::shares::Span;
use crate::control::words::Words;
use crate::engine::{Recipe, root};
use crate::files::tar::TarReader;
use crate::files::{Files, Filling, decompressed, job};
use crate::model::error::Error;
use crate::model::names::ImageName;
use crate::sandbox::{CreateSource, Fill, Filler};

#[derive(clap::Args)]
pub struct Import {
    /// PROFILE or PROFILE.NAME
    sandbox: NameArg,
    /// One of the profile's `images`, in the place of its own
    #[arg(long)]
    image: Option<ImageName>,
}

impl Command for Import {
    type Subject = Target;
    type View = Created;
    const PROGRESS: &'static str = "importing the sandbox";

    fn audit_words(&self, words: &mut Words) {
        words.name(&self.sandbox).rest();
    }

    fn span(&self, _: &Console) -> Span {
        Span::Lasting
    }

    async fn authorize(&self, gate: &mut Gate<'_>) -> Result<Authorized<Target>, Error> {
        gate.new_sandbox(Action::Create, &self.sandbox)
    }

    async fn run(self, target: Target, context: Context<'_>) -> Result<Reply<Created>, Error> {
        if context.console.has_terminal() {
            let usage = context.caller.command_with(
                "-T",
                format!("import {} < FILE.tar", self.sandbox.as_typed()),
            );
            return Err(
                Error::invalid("`import` reads a tar from stdin, and needs no terminal")
                    .with_hint(format!("use `{usage}`")),
            );
        }
        let (mut near, far) = tokio::io::duplex(PIPE_SIZE);
        let (report, left_out) = oneshot::channel();
        let profile = target.name.profile.to_string();
        let fill: Fill = Box::new(move |connection| {
            Box::pin(job::run(move |job| {
                let tar = TarReader::new(decompressed(job.blocking(far))?)?;
                let mut filling = Filling::new(Files::open(job, connection)?);
                if tar.profile != Some(profile) {
                    filling.add_to(root::HOME);
                }
                tar.send(&mut filling)?;
                let _ = report.send(filling.finish()?);
                Ok(())
            }))
        });
        let source = CreateSource::Filled {
            cpus: None,
            memory: None,
            recipe: Recipe {
                image: self.image,
                ..Recipe::default()
            },
            from: None,
            filler: Filler::new(fill),
        };
        let input = &mut context.console.hand_over().await.input;
        let feeding = async move {
            while let Some(data) = input.read().await?
                && near.write_all(&data).await.is_ok()
            {}
            drop(near);
            std::future::pending().await
        };
        let made = tokio::select! {
            made = context.services.sandboxes.create(&target.owner, &target.name, source) => made,
            failed = feeding => failed,
        };
        let made = made?;
        note_paths(
            context.console,
            NO_PLACE,
            &left_out.await.unwrap_or_default(),
        )
        .await;
        created(made, context).await
    }
}
