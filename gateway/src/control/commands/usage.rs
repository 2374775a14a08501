//! `usage`: shows what has been spent at model APIs.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::Serialize;

use crate::audit::SandboxRef;
use crate::auth::{Action, Resource};
use crate::config::{Period, Prices};
use crate::control::command::{Command, Context, Reply};
use crate::control::gate::{Authorized, Gate};
use crate::control::name_arg::NameArg;
use crate::control::output::{Caller, Table, View};
use crate::control::words::Words;
use crate::model::error::Error;
use crate::model::names::{SandboxName, UserName};
use crate::usage::{Limits, Tokens};

#[derive(clap::Args)]
pub struct Usage {
    /// By default all of yours, past and present
    sandbox: Option<NameArg>,
    /// Everyone's, for admins
    #[arg(long, conflicts_with = "sandbox")]
    all: bool,
    /// Only this far back, such as 7d
    #[arg(long, value_name = "DURATION")]
    since: Option<Period>,
}

#[derive(Serialize)]
pub struct Figures {
    #[serde(flatten)]
    tokens: Tokens,
    /// `None` if a model has no price.
    usd: Option<f64>,
}

impl Figures {
    pub fn sum<'a>(
        models: impl IntoIterator<Item = (&'a String, &'a Tokens)>,
        prices: &Prices,
    ) -> Self {
        let mut tokens = Tokens::default();
        let costs = models.into_iter().map(|(model, used)| {
            tokens.add(used);
            prices.of(model).map(|(_, price)| used.usd(price))
        });
        let costs = Vec::from_iter(costs);
        let usd = (!costs.is_empty())
            .then(|| costs.into_iter().sum())
            .flatten();
        Self { tokens, usd }
    }
}

#[derive(Serialize)]
struct Row {
    owner: UserName,
    sandbox: SandboxName,
    model: String,
    #[serde(flatten)]
    figures: Figures,
}

#[derive(Serialize)]
#[serde(transparent)]
pub struct Report {
    rows: Vec<Row>,
    #[serde(skip)]
    total: Figures,
    #[serde(skip)]
    spent_budget: Option<String>,
}

impl Command for Usage {
    type Subject = Option<SandboxRef>;
    type View = Report;
    const PROGRESS: &'static str = "adding up the usage";
    const SKIPS_PENDING_LINE: bool = true;

    fn audit_words(&self, words: &mut Words) {
        if let Some(sandbox) = &self.sandbox {
            words.name(sandbox);
        }
        words.rest();
    }

    async fn authorize(&self, gate: &mut Gate<'_>) -> Result<Authorized<Self::Subject>, Error> {
        Ok(match &self.sandbox {
            Some(name) => gate
                .past_or_present_sandbox(Action::Inspect, name)
                .await?
                .map(Some),
            None if self.all => gate
                .resource(Action::List, Resource::Everyone)?
                .map(|()| None),
            None => gate.own(Action::List)?.map(|()| None),
        })
    }

    async fn run(self, only: Self::Subject, context: Context<'_>) -> Result<Reply<Report>, Error> {
        let (ledger, config) = (&context.services.ledger, context.permit.config());
        let owner = only.as_ref().map_or(&context.caller.user, |it| &it.owner);
        let since = self.since.map(|period| Timestamp::now() - period.0);
        // Sandboxes that have had the same name share a row.
        let mut sums: BTreeMap<_, Tokens> = BTreeMap::new();
        for row in ledger.rows((!self.all).then_some(owner), since) {
            if only.as_ref().is_none_or(|it| it.id == row.sandbox.id) {
                let key = (row.sandbox.owner, row.sandbox.name, row.model);
                sums.entry(key).or_default().add(&row.tokens);
            }
        }
        let total = Figures::sum(
            sums.iter().map(|((.., model), tokens)| (model, tokens)),
            &config.prices,
        );
        let rows = sums
            .into_iter()
            .map(|((owner, sandbox, model), tokens)| Row {
                figures: Figures::sum([(&model, &tokens)], &config.prices),
                owner,
                sandbox,
                model,
            });
        let spent = only
            .as_ref()
            .and_then(|it| Limits::of(config, it).spent(ledger));
        Ok(Reply::Show(Report {
            rows: rows.collect(),
            total,
            spent_budget: spent
                .map(|it| format!("{}; the gateway's operator can raise it", it.message)),
        }))
    }
}

impl View for Report {
    fn text(&self, caller: &Caller) -> String {
        let mut table = Table::new([
            "SANDBOX",
            "MODEL",
            "REQUESTS",
            "INPUT",
            "OUTPUT",
            "CACHE-READ",
            "CACHE-WRITE",
            "USD",
        ]);
        let mut add = |name: &str, model: &str, Figures { tokens, usd }: &Figures| {
            let about = if tokens.estimated > 0 { "~" } else { "" };
            table.row([
                name,
                model,
                &tokens.requests.to_string(),
                &format!("{about}{}", tokens.input),
                &format!("{about}{}", tokens.output),
                &tokens.cache_read.to_string(),
                &tokens.cache_write.to_string(),
                &usd.map_or("-".into(), |usd| format!("{about}{usd:.2}")),
            ]);
        };
        for row in &self.rows {
            add(
                &caller.name(&row.owner, &row.sandbox),
                &row.model,
                &row.figures,
            );
        }
        if self.rows.len() > 1 {
            add("total", "", &self.total);
        }
        table.render()
    }

    fn note(&self) -> Option<String> {
        let estimated = self.total.tokens.estimated;
        let estimate = (estimated > 0).then(|| {
            format!("~ includes {estimated} estimated tokens, of replies that were cut short")
        });
        estimate
            .into_iter()
            .chain(self.spent_budget.clone())
            .reduce(|a, b| format!("{a}; {b}"))
    }
}
