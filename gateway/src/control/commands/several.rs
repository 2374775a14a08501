//! What the commands that take several sandboxes share.

use serde::Serialize;

use crate::control::command::{Context, Reply};
use crate::control::output::{Caller, Format, View};
use crate::model::error::Error;
use crate::sandbox::Sandbox;

/// The most names in one command.
pub const MAX_NAMES: usize = 100;

/// In JSON, one name gives an object and any other number an array.
#[derive(Serialize)]
#[serde(untagged)]
pub enum Several<V> {
    One(V),
    Many(Vec<V>),
}

impl<V: View> View for Several<V> {
    fn text(&self, caller: &Caller) -> String {
        match self {
            Self::One(view) => view.text(caller),
            Self::Many(views) => views.iter().map(|it| it.text(caller)).collect(),
        }
    }
}

/// What came of each sandbox. One that fails keeps no other from its turn.
pub struct Outcomes<V> {
    is_one: bool,
    done: Vec<V>,
    failed: Vec<(String, Error)>,
}

impl<V: View> Outcomes<V> {
    pub fn for_names(count: usize) -> Self {
        Self {
            is_one: count == 1,
            done: Vec::new(),
            failed: Vec::new(),
        }
    }

    pub fn add(&mut self, sandbox: &Sandbox, outcome: Result<V, Error>, caller: &Caller) {
        match outcome {
            Ok(view) => self.done.push(view),
            Err(error) => self
                .failed
                .push((caller.name(&sandbox.owner, &sandbox.meta.name), error)),
        }
    }

    pub async fn reply(mut self, context: &Context<'_>) -> Result<Reply<Several<V>>, Error> {
        let Some((_, first)) = self.failed.first() else {
            let only = self.is_one.then(|| self.done.pop()).flatten();
            return Ok(Reply::Show(
                only.map_or(Several::Many(self.done), Several::One),
            ));
        };
        if self.is_one {
            return Err(first.clone());
        }
        let total = self.done.len() + self.failed.len();
        if context.console.format() == Format::Text {
            context.console.show(&Several::Many(self.done)).await?;
        }
        let causes = Vec::from_iter(
            self.failed
                .iter()
                .map(|(name, why)| format!("{name}: {why}")),
        );
        let message = format!("that failed for {} of the {total} sandboxes", causes.len());
        Err(Error::new(first.kind(), message).with_output(&causes))
    }
}
