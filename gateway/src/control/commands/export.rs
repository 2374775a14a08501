//! `export`: writes a sandbox's files to stdout as a tar.

use super::file_jobs::{INEXACT, note_paths, to_stdout};
use crate::auth::Action;
use crate::checkpoint::login_files;
use crate::control::command::{Command, Context, Reply};
use crate::control::gate::{Authorized, Gate};
use crate::control::name_arg::MomentArg;
use crate::control::output::{Console, Format, NoView};
use crate::control::shares::Span;
use crate::control::words::Words;
use crate::files::tar::TarWriter;
use crate::model::error::Error;
use crate::sandbox::Sandbox;

#[derive(clap::Args)]
pub struct Export {
    #[arg(value_name = "SANDBOX[@N]")]
    sandbox: MomentArg,
}

impl Command for Export {
    type Subject = Sandbox;
    type View = NoView;
    const PROGRESS: &'static str = "exporting the sandbox";
    const NEEDS_RECORD: bool = true;

    fn audit_words(&self, words: &mut Words) {
        words.moment(&self.sandbox).rest();
    }

    fn span(&self, _: &Console) -> Span {
        Span::Lasting
    }

    async fn authorize(&self, gate: &mut Gate<'_>) -> Result<Authorized<Sandbox>, Error> {
        gate.sandbox(Action::ReadFiles, &self.sandbox.sandbox).await
    }

    async fn run(self, sandbox: Sandbox, context: Context<'_>) -> Result<Reply<NoView>, Error> {
        let Context {
            services,
            caller,
            console,
            permit,
            ..
        } = context;
        let number = self.sandbox.number()?;
        if console.has_terminal() || console.format() == Format::Json {
            let usage = caller.command_with(
                "-T",
                format!("export {} > FILE.tar", self.sandbox.typed.as_typed()),
            );
            return Err(Error::invalid(
                "`export` writes a tar, and no JSON or text for a terminal",
            )
            .with_hint(format!("use `{usage}`")));
        }
        let profile = sandbox.meta.name.profile.clone();
        let excluded = login_files(permit.config().profiles.get(&profile));
        let source = services
            .checkpoints
            .source(
                &services.sandboxes,
                &caller.user,
                &sandbox,
                number,
                excluded,
            )
            .await?;
        let is_in_the_way =
            || (services.checkpoints).is_in_the_way(&caller.user, &sandbox.meta.id, number);
        let exporting = to_stdout(console, is_in_the_way, move |job, output| {
            let mut tar = TarWriter::new(output, &profile)?;
            let inexact = source.send(job, &mut tar)?;
            tar.finish().map(|()| inexact)
        });
        let inexact = exporting.await?;
        note_paths(console, INEXACT, &inexact).await;
        Ok(Reply::DONE)
    }
}
