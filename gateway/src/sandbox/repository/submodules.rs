//! Clones the submodules that the user has named, and names the others.

use std::collections::BTreeMap;

use super::git::{Git, route_settings};
use crate::config::Config;
use crate::engine::{Checkout, SandboxMeta};
use crate::model::error::Error;
use crate::model::repository::Repository;

/// Bounds a repository that has itself, or one other many times, as a submodule.
const MAX_CLONES: usize = 100;

pub struct Submodules<'a> {
    pub config: &'a Config,
    pub sandbox: &'a SandboxMeta,
    pub checkout: &'a Checkout,
}

/// One entry of `.gitmodules`.
#[derive(Default)]
struct Entry {
    path: String,
    url: String,
}

impl Submodules<'_> {
    pub async fn clone_named(&self, git: &Git<'_>, notes: &mut Vec<String>) -> Result<(), Error> {
        let profile = &self.sandbox.name.profile;
        let mut cloned = Vec::new();
        let mut pending = vec![(git.clone(), &self.checkout.repository)];
        while let Some((git, parent)) = pending.pop() {
            let parent_url = self
                .config
                .forge_for(profile, &parent.forge)?
                .page_url(parent);
            for (name, Entry { path, url }) in entries(&git).await? {
                let url = resolved(&parent_url, &url);
                let Some(repository) = self.named(&url) else {
                    notes.push(format!(
                        "skipped the submodule {path:.200}; `--submodule {url:.300}` would clone it"
                    ));
                    continue;
                };
                if cloned.len() == MAX_CLONES {
                    return Err(Error::limit(format!(
                        "the repository has over {MAX_CLONES} submodules to clone"
                    )));
                }
                let forge = self.config.forge_for(profile, &repository.forge)?;
                let route = route_settings(forge, repository);
                git.run(&[
                    "config",
                    &format!("submodule.{name}.url"),
                    &forge.inner_url(repository),
                ])
                .await?;
                let only = format!(":(literal){path}");
                git.run_with(
                    &route,
                    &[
                        "submodule",
                        "update",
                        "--init",
                        "--checkout",
                        "--progress",
                        "--",
                        &only,
                    ],
                )
                .await?;
                let inner = git.inside(&path);
                for (key, value) in route.iter().filter_map(|it| it.split_once('=')) {
                    inner.run(&["config", "--add", key, value]).await?;
                }
                cloned.push(repository);
                pending.push((inner, repository));
            }
        }
        for unused in self
            .checkout
            .submodules
            .iter()
            .filter(|it| !cloned.contains(it))
        {
            let url = self
                .config
                .forge_for(profile, &unused.forge)?
                .inner_url(unused);
            notes.push(format!(
                "{} is not a submodule; inside, it can be cloned from {url}",
                unused.path
            ));
        }
        Ok(())
    }

    fn named(&self, url: &str) -> Option<&Repository> {
        let (found, _) = self.config.locate(&self.sandbox.name.profile, url).ok()?;
        self.checkout.submodules.iter().find(|it| it.is(&found))
    }
}

async fn entries(git: &Git<'_>) -> Result<BTreeMap<String, Entry>, Error> {
    let listed = git
        .ask(&["config", "--null", "--blob", "HEAD:.gitmodules", "--list"])
        .await?;
    let mut entries = BTreeMap::<String, Entry>::new();
    for (key, value) in listed
        .iter()
        .flat_map(|it| it.split('\0'))
        .filter_map(|it| it.split_once('\n'))
    {
        match key
            .strip_prefix("submodule.")
            .and_then(|it| it.rsplit_once('.'))
        {
            Some((name, "path")) => entries.entry(name.into()).or_default().path = value.into(),
            Some((name, "url")) => entries.entry(name.into()).or_default().url = value.into(),
            _ => {}
        }
    }
    entries.retain(|_, it| !it.path.is_empty());
    Ok(entries)
}

/// A submodule's URL may be relative to its parent's.
fn resolved(mut parent: &str, mut url: &str) -> String {
    if !url.starts_with("../") && !url.starts_with("./") {
        return url.into();
    }
    loop {
        url = url.trim_start_matches("./");
        let Some(rest) = url.strip_prefix("../") else {
            return format!("{parent}/{url}");
        };
        (parent, url) = (parent.rsplit_once('/').map_or("", |it| it.0), rest);
    }
}
