//! `preview`: publishes a web server in a sandbox under a URL, or ends that.

use std::num::NonZeroU16;

use clap::builder::TypedValueParser;
use serde::Serialize;

use super::main_terminal::require_running;
use crate::auth::Action;
use crate::config::Period;
use crate::control::command::{Command, Context, Reply};
use crate::control::gate::{Authorized, Gate};
use crate::control::name_arg::NameArg;
use crate::control::output::{Caller, Console, View};
use crate::control::shares::Span;
use crate::control::words::Words;
use crate::model::error::Error;
use crate::sandbox::Sandbox;
use crate::session::Stream;

#[derive(clap::Args)]
pub struct Preview {
    sandbox: NameArg,
    #[arg(value_parser = clap::value_parser!(u16).range(1..).try_map(NonZeroU16::try_from))]
    port: NonZeroU16,
    /// How long to wait for the port to listen
    #[arg(long, default_value = "30s", value_name = "DURATION")]
    wait: Period,
    /// End the preview
    #[arg(long)]
    close: bool,
}

#[derive(Serialize)]
#[serde(untagged)]
pub enum PreviewView {
    Open { port: u16, url: String },
    Closed { port: u16, closed: bool },
}

impl Command for Preview {
    type Subject = Sandbox;
    type View = PreviewView;
    const PROGRESS: &'static str = "waiting for the port";

    fn audit_words(&self, words: &mut Words) {
        words.name(&self.sandbox).rest();
    }

    fn span(&self, _: &Console) -> Span {
        if self.close {
            Span::Bounded
        } else {
            Span::Lasting
        }
    }

    async fn authorize(&self, gate: &mut Gate<'_>) -> Result<Authorized<Sandbox>, Error> {
        let port = self.port.get();
        let action = if self.close {
            Action::ClosePreview
        } else {
            Action::Preview { port }
        };
        gate.sandbox(action, &self.sandbox).await
    }

    async fn run(
        self,
        sandbox: Sandbox,
        context: Context<'_>,
    ) -> Result<Reply<PreviewView>, Error> {
        let egress = &context.services.egress;
        let caller = context.caller;
        let port = self.port.get();
        if self.close {
            egress
                .close_preview(&caller.user, &sandbox.meta.id, port)
                .await?;
            return Ok(Reply::Show(PreviewView::Closed { port, closed: true }));
        }
        require_running(&sandbox, &context)?;
        let url = egress
            .open_preview(&caller.user, &sandbox.meta, port, Some(self.wait.0))
            .await?;
        if let Some(listener) = egress.preview_address()
            && context.permit.config().preview_url.is_none()
        {
            let tunnel = format!(
                "ssh -N -L {0}:localhost:{0} arq@{1}",
                listener.port(),
                caller.host
            );
            let hint = format!("From another machine, first run: {tunnel}\n");
            context.console.write(Stream::Stderr, hint).await;
        }
        Ok(Reply::Show(PreviewView::Open { port, url }))
    }
}

impl View for PreviewView {
    fn text(&self, _: &Caller) -> String {
        match self {
            Self::Open { url, .. } => format!("{url}\n"),
            Self::Closed { .. } => String::new(),
        }
    }
}
