//! Compares a workspace at two moments. It reads only files, so nothing of git's in the sandbox has a say.

mod git_index;
mod ignores;
mod patch;
mod tree;
mod walk;

use std::io::{self, Write};

use serde::Serialize;

use super::catalog::Checkpoint;
use super::reading::{Side, Source, with_repo};
use crate::files::Files;
use crate::files::job::Job;
pub use patch::{FileChange, Form, Style};
use tree::Tree;
pub use walk::Notes;

/// All that a comparison has to say beside its patch.
#[derive(Default, Serialize)]
pub struct Summary {
    pub files: Vec<FileChange>,
    #[serde(flatten)]
    pub notes: Notes,
}

/// Blocks. Writes the patch that leads from `old` to `new`, without what `excluded` matches.
pub fn run(
    job: &Job,
    old: &Checkpoint,
    new: Source,
    excluded: Vec<String>,
    style: Style,
    output: &mut dyn Write,
) -> io::Result<Summary> {
    let numbers = match &new.side {
        Side::Stored(new) => vec![old.number, new.number],
        Side::Live(..) => vec![old.number],
    };
    let side = new.side;
    with_repo(&new.shelf, &new.sandbox, &numbers, |repo| {
        let mut scope = arq_files::Scope {
            excluded,
            ..Default::default()
        };
        let (mut new, _steady) = match side {
            Side::Stored(new) => {
                scope.excluded.extend(new.excluded);
                (Tree::Stored(repo, new.snapshot), None)
            }
            Side::Live(connection, steady) => {
                scope.skipped.clone_from(&connection.scope.skipped);
                (Tree::live(Files::open(job, connection)?)?, Some(steady))
            }
        };
        let mut files = Vec::new();
        let mut old = Tree::Stored(repo, old.snapshot.clone());
        let notes = walk::compare(&mut old, &mut new, &scope, &mut |change| {
            files.push(patch::write(&change, style, output)?);
            Ok(())
        })?;
        output.flush()?;
        Ok(Summary { files, notes })
    })
}
