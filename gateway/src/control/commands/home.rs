//! `home`: the caller's own files for every new home.

use serde::Serialize;

use super::summary::Identified;
use crate::auth::Action;
use crate::config::Size;
use crate::control::command::{Command, Context, Reply};
use crate::control::gate::{Authorized, Gate};
use crate::control::name_arg::NameArg;
use crate::control::output::{Caller, Console, Table, View};
use crate::control::shares::Span;
use crate::control::words::Words;
use crate::engine::{Content, FileEntry};
use crate::model::error::Error;
use crate::model::text;
use crate::sandbox::{LeftOut, MAX_HOME, Sandbox};

#[derive(clap::Subcommand)]
pub enum Home {
    /// Replace your files with those of a tar on stdin, plain or compressed
    Set,
    /// List your files
    Ls,
    /// Drop your files; homes that exist keep theirs
    Rm,
    /// Write your files into a sandbox's home, over any of the same names
    Apply { sandbox: NameArg },
}

#[derive(Serialize)]
pub struct File {
    path: String,
    size: Size,
}

#[derive(Serialize)]
#[serde(untagged)]
pub enum HomeView {
    Stored {
        files: Vec<File>,
        left_out: Vec<LeftOut>,
    },
    Listed(Vec<File>),
    Removed {
        removed: bool,
    },
    Applied(Identified),
}

fn files_in(entries: Vec<FileEntry>) -> Vec<File> {
    let file = |it: FileEntry| {
        let size = match it.content {
            Content::Folder => return None,
            Content::File(data) => data.len() as u64,
            Content::Link(_) => 0,
        };
        Some(File {
            path: text::sanitize(&it.path.to_string_lossy()),
            size: Size(size),
        })
    };
    entries.into_iter().filter_map(file).collect()
}

fn set_command(caller: &Caller) -> String {
    format!(
        "tar -ch -C ~ .gitconfig .claude/CLAUDE.md | {}",
        caller.command("home set")
    )
}

impl Command for Home {
    type Subject = Option<Sandbox>;
    type View = HomeView;
    const PROGRESS: &'static str = "working on your home's files";

    fn audit_words(&self, words: &mut Words) {
        if let Self::Apply { sandbox } = self {
            words.name(sandbox);
        }
        words.rest();
    }

    fn span(&self, _: &Console) -> Span {
        match self {
            Self::Set => Span::Lasting,
            _ => Span::Bounded,
        }
    }

    async fn authorize(&self, gate: &mut Gate<'_>) -> Result<Authorized<Self::Subject>, Error> {
        Ok(match self {
            Self::Apply { sandbox } => gate.sandbox(Action::SetUp, sandbox).await?.map(Some),
            _ => gate.own(Action::ManageSecrets)?.map(|()| None),
        })
    }

    async fn run(
        self,
        sandbox: Self::Subject,
        context: Context<'_>,
    ) -> Result<Reply<HomeView>, Error> {
        let (sandboxes, caller) = (&context.services.sandboxes, context.caller);
        let (homes, user) = (sandboxes.homes(), &caller.user);
        let none = || {
            Error::not_found("you have no files for homes")
                .with_hint(format!("give some with `{}`", set_command(caller)))
        };
        if matches!(self, Self::Set) && context.console.has_terminal() {
            let error = Error::invalid("`home set` reads a tar from stdin, and needs no terminal");
            return Err(error.with_hint(format!("use `{}`", set_command(caller))));
        }
        let _turn = match self {
            Self::Rm => None,
            _ => Some(homes.turn(user).await),
        };
        Ok(Reply::Show(match (self, sandbox) {
            (_, Some(sandbox)) if sandbox.owner != *user => {
                return Err(Error::denied(
                    "a home's files are for their own user's sandboxes alone",
                ));
            }
            (_, Some(sandbox)) => match sandboxes.apply_home(&sandbox).await? {
                true => HomeView::Applied(sandbox.into()),
                false => return Err(none()),
            },
            (Self::Set, None) => {
                let tar = context.console.read_all(MAX_HOME.0 as usize).await?;
                context.permit.check()?;
                let kept = |error: Error| match error.hint() {
                    Some(hint) => error
                        .clone()
                        .with_hint(format!("{hint}; nothing was changed")),
                    None => error.with_hint("nothing was changed"),
                };
                let secrets = context.services.secrets.all_of(user, &caller.host).await?;
                let (stored, left_out) = homes.set(user, tar, secrets).await.map_err(kept)?;
                HomeView::Stored {
                    files: files_in(stored),
                    left_out,
                }
            }
            (Self::Rm, None) => match homes.remove(user).await? {
                true => HomeView::Removed { removed: true },
                false => return Err(none()),
            },
            (_, None) => HomeView::Listed(files_in(homes.list(user).await?)),
        }))
    }
}

impl View for HomeView {
    fn text(&self, caller: &Caller) -> String {
        match self {
            Self::Stored { files, left_out } => {
                let lines = left_out
                    .iter()
                    .map(|it| format!("Left out {} ({}).\n", it.path, it.reason));
                let count = match files.len() {
                    1 => "1 file".to_owned(),
                    count => format!("{count} files"),
                };
                let apply = caller.command("home apply SANDBOX");
                lines
                    .chain([format!(
                        "Stored {count} for your new homes. For one that exists: {apply}\n"
                    )])
                    .collect()
            }
            Self::Listed(files) => {
                let mut table = Table::new(["PATH", "SIZE"]);
                for file in files {
                    table.row([&*file.path, &file.size.to_string()]);
                }
                table.render()
            }
            Self::Removed { .. } => "Removed your files for new homes.\n".into(),
            Self::Applied(sandbox) => format!(
                "Wrote your files into the home of {}.\n",
                sandbox.name_for(caller)
            ),
        }
    }
}
