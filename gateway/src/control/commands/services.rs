//! `services`: shows the state and the last output of a sandbox's services.

use futures_util::future::join_all;
use serde::Serialize;

use super::summary::ServiceSummary;
use crate::auth::Action;
use crate::control::command::{Command, Context, Reply};
use crate::control::gate::{Authorized, Gate};
use crate::control::name_arg::NameArg;
use crate::control::output::{Caller, View, hanging};
use crate::control::words::Words;
use crate::model::error::Error;
use crate::sandbox::Sandbox;

#[derive(clap::Args)]
pub struct Services {
    sandbox: NameArg,
}

#[derive(Serialize)]
#[serde(transparent)]
pub struct ServiceList {
    services: Vec<ServiceView>,
    #[serde(skip)]
    remedy: Option<String>,
}

#[derive(Serialize)]
struct ServiceView {
    #[serde(flatten)]
    summary: ServiceSummary,
    output: Vec<String>,
}

impl Command for Services {
    type Subject = Sandbox;
    type View = ServiceList;
    const PROGRESS: &'static str = "looking at the services";
    const SKIPS_PENDING_LINE: bool = true;

    fn audit_words(&self, words: &mut Words) {
        words.name(&self.sandbox).rest();
    }

    async fn authorize(&self, gate: &mut Gate<'_>) -> Result<Authorized<Sandbox>, Error> {
        gate.sandbox(Action::Inspect, &self.sandbox).await
    }

    async fn run(
        self,
        sandbox: Sandbox,
        context: Context<'_>,
    ) -> Result<Reply<ServiceList>, Error> {
        let caller = context.caller;
        let sandboxes = &context.services.sandboxes;
        let summaries = ServiceSummary::all_of(&sandbox);
        let remedy = summaries.iter().any(ServiceSummary::has_failed).then(|| {
            let stop = format!("stop {}", caller.name(&sandbox.owner, &sandbox.meta.name));
            format!(
                "after `{}`, the next login starts them all again",
                caller.command(stop)
            )
        });
        let viewing = summaries.into_iter().map(|summary| async {
            let output = sandboxes
                .service_output(&caller.user, &sandbox, &summary.name)
                .await;
            ServiceView { summary, output }
        });
        let services = join_all(viewing).await;
        Ok(Reply::Show(ServiceList { services, remedy }))
    }
}

impl View for ServiceList {
    fn text(&self, _: &Caller) -> String {
        if self.services.is_empty() {
            return "It has no services.\n".into();
        }
        let mut text = String::new();
        for ServiceView { summary, output } in &self.services {
            text += &format!("{}  {}\n", summary.name, summary.state);
            text.extend(output.iter().map(|line| hanging("  |", [line])));
        }
        text
    }

    fn note(&self) -> Option<String> {
        self.remedy.clone()
    }
}
