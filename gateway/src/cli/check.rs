//! `arq-gateway check`: tries what a session would need, and gives each failure with its remedy.

use std::fmt::Display;
use std::path::Path;

use anyhow::ensure;

use crate::app::Parts;
use crate::auth::{KeyFiles, fingerprint};
use crate::config::{Config, LiveConfig, Profile, Transport};
use crate::egress;
use crate::engine::Route;
use crate::model::error::Error;
use crate::model::names::ProfileName;
use crate::runtime::Tasks;
use crate::sandbox::ImageSource;
use crate::store::state_dir::StateDir;
use crate::team::with_stored_roster;

#[derive(Default)]
struct Report {
    failures: usize,
}

impl Report {
    fn warn(&self, message: impl Display) {
        println!("warn  {message}");
    }

    fn note(&self, subject: impl Display, message: impl Display) {
        println!("ok    {subject}: {message}");
    }

    fn add(&mut self, subject: impl Display, outcome: Result<impl Display, impl Display>) {
        match outcome {
            Ok(message) => self.note(subject, message),
            Err(message) => {
                self.failures += 1;
                println!("FAIL  {subject}: {message:#}");
            }
        }
    }
}

pub async fn run(path: &Path) -> anyhow::Result<()> {
    let mut report = Report::default();
    let loaded = Config::load(path)
        .map_err(Into::into)
        .and_then(with_stored_roster);
    let loaded = loaded.map_err(|why| format!("{why:#}"));
    report.add("config", loaded.as_ref().map(|_| path.display()));
    if let Ok(config) = loaded {
        let live = LiveConfig::new(config);
        let config = live.get();
        let parts = |state: &StateDir| Parts::new(&live, state, &Tasks::default());
        let state = StateDir::open(&config.state_dir)
            .and_then(|state| Ok((state.host_key()?, parts(&state)?)));
        report.add(
            "host key",
            state
                .as_ref()
                .map(|(key, _)| fingerprint(key.public_key().key_data())),
        );
        check_users(&config, &mut report);
        check_upstream_proxy(&config, &mut report);
        for (name, forge) in config.forges.iter().filter(|it| it.1.url.tls) {
            let outcome = egress::check_roots(forge.ca_file.as_deref());
            report.add(
                format!("forge {name}"),
                outcome.map(|()| format!("goes to {}", forge.url)),
            );
        }
        for (name, profile) in &config.profiles {
            check_egress(name, profile, &mut report);
            warn_of_shared_paths(name, profile, &report);
        }
        if let Ok((_, parts)) = state {
            check_profiles(&config, &parts, &mut report).await;
        }
    }
    ensure!(
        report.failures == 0,
        "{} of the checks failed",
        report.failures
    );
    Ok(())
}

fn check_users(config: &Config, report: &mut Report) {
    let keyring = KeyFiles::default().read(config);
    keyring
        .warnings()
        .iter()
        .for_each(|warning| report.warn(warning));
    if config.users.is_empty() {
        report.add(
            "users",
            Err::<&str, _>("there are none, so nobody can log in; add a [users.NAME] table"),
        );
    }
    for (name, user) in &config.users {
        let role = if user.admin { "admin" } else { "user" };
        let outcome = match (
            keyring.usable_keys(name, jiff::Timestamp::now()),
            &user.authorized_keys,
        ) {
            (1, _) => Ok("1 key".to_owned()),
            (keys @ 2.., _) => Ok(format!("{keys} keys")),
            _ if keyring.trusts_certificates() => Ok("certificates only".to_owned()),
            _ if user.is_added => Err(format!(
                "no usable, unexpired key; add one with `key add --user {name}`"
            )),
            (_, Some(file)) => Err(format!(
                "no usable, unexpired key; add a public key to {}, and mend any warning above",
                file.display()
            )),
            (_, None) => {
                Err("no usable authority; add its public key to `trusted_user_cas`".to_owned())
            }
        };
        report.add(format!("{role} {name}"), outcome);
    }
}

fn check_upstream_proxy(config: &Config, report: &mut Report) {
    let Some(proxy) = &config.egress.upstream_proxy else {
        return;
    };
    let outcome = match proxy.for_host("https", "example.com") {
        Some(found) if found.uri().scheme_str() == Some("http") => {
            Ok(format!("requests go through {}", found.uri()))
        }
        Some(_) => Err("HTTPS_PROXY must be an http:// URL"),
        None => Err("HTTPS_PROXY is not set for the gateway, or NO_PROXY covers every host"),
    };
    report.add("upstream proxy", outcome);
}

fn check_egress(name: &ProfileName, profile: &Profile, report: &mut Report) {
    if let Some(file) = &profile.egress.allow_file {
        for warning in egress::allow_file_warnings(file) {
            report.warn(warning);
        }
    }
    for (credential, settings) in &profile.credentials {
        if settings.upstream.tls {
            let outcome = egress::check_roots(settings.ca_file.as_deref())
                .map(|()| format!("goes to {}", settings.upstream.authority));
            report.add(format!("credential {name}.{credential}"), outcome);
        }
    }
}

/// A sandbox's name is unique only for its owner, unless it is ephemeral and so has a random one.
fn warn_of_shared_paths(name: &ProfileName, profile: &Profile, report: &Report) {
    if !profile.is_persistent() {
        return;
    }
    let sources = profile.mounts.iter().filter_map(|it| it.source.as_ref());
    let mounts = sources.map(|source| ("share", source));
    let doors = profile
        .doors
        .iter()
        .map(|door| ("are one caller at the door", &door.to));
    for (effect, path) in mounts.chain(doors) {
        if path.is_shared_by_name() {
            report.warn(format!(
                "profile {name}: users who pick the same sandbox name {effect} {path}; add {{user}} to it"
            ));
        }
    }
}

async fn check_profiles(config: &Config, parts: &Parts, report: &mut Report) {
    if config.profiles.is_empty() {
        report.add(
            "profiles",
            Err::<&str, _>("there are none; add a [profiles.NAME] table"),
        );
    }
    let found = parts.engine.describe().await.map_err(Error::from);
    report.add("engine", found.as_ref().map(|info| &info.name));
    let Ok(info) = found else { return };
    if let Some(warning) = info.warning {
        report.warn(warning);
    }
    for (name, profile) in &config.profiles {
        let Some(container) = &profile.container else {
            check_image(name, profile, parts, report).await;
            continue;
        };
        let outcome = parts.sessions.preflight(container, profile).await;
        let transport = |no_guest: &Option<String>| {
            if no_guest.is_some() {
                "direct"
            } else {
                "guest"
            }
        };
        let message = outcome.as_ref().map(|no_guest| {
            format!(
                "sessions start in {}, on the {} transport",
                container,
                transport(no_guest)
            )
        });
        report.add(format!("profile {name}"), message);
        if matches!(outcome, Ok(None)) {
            report.note(format!("link {name}"), Route::EXISTING_CONTAINER);
        }
        if let (Ok(Some(reason)), Transport::Auto) = (outcome, profile.transport) {
            report.warn(format!(
                "profile {name}: {reason}; without it there is no SFTP, scp, forwarding or exit signal"
            ));
        }
    }
}

async fn check_image(name: &ProfileName, profile: &Profile, parts: &Parts, report: &mut Report) {
    match parts.sandboxes.preflight(profile).await {
        Ok(missing) if !missing.is_empty() => {
            for source in missing {
                report.warn(format!(
                    "profile {name}: the image {source} is not on the engine; the first login pulls or builds it"
                ));
            }
        }
        outcome => {
            let source = ImageSource::of(profile);
            let outcome = outcome.map(|_| format!("sandboxes are made from {source}"));
            report.add(format!("profile {name}"), outcome);
        }
    }
    // Whatever keeps the engine from answering has just been reported.
    if let Ok(route) = parts.engine.expected_route(profile).await {
        report.note(format!("link {name}"), route);
    }
    for advice in parts.engine.advise(profile).await.unwrap_or_default() {
        report.warn(format!("profile {name}: {advice}"));
    }
}
