//! A profile's `extends`: fills it in from another, before anything else reads it.

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::error::ValidationError;
use super::inherited::EXTENDS;

/// A profile has only one of these, so its own takes the place of any that it inherits.
const SOURCES: [&str; 3] = ["container", "image", "dockerfile"];

/// A credential's secret is not inherited by one that names another, or another server.
const SECRETS: [&str; 2] = ["secret_file", "secret_env"];

/// Gives each profile of `document` all that it inherits. Every value keeps its place in the file,
/// for errors.
pub(super) fn resolve(document: &mut DeTable<'_>) -> Result<(), ValidationError> {
    let Some(DeValue::Table(profiles)) = document.get_mut("profiles").map(Spanned::get_mut) else {
        return Ok(());
    };
    let written = profiles.clone();
    for (name, profile) in profiles.iter_mut() {
        let DeValue::Table(profile) = profile.get_mut() else {
            continue;
        };
        let mut lineage: Vec<String> = vec![name.get_ref().to_string()];
        while let Some(parent) = profile.remove(EXTENDS) {
            let mut parent = parent_of(&written, &mut lineage, parent.get_ref())?.clone();
            if SOURCES.iter().any(|key| profile.contains_key(*key)) {
                for key in SOURCES {
                    parent.remove(key);
                }
            }
            inherit(profile, parent);
        }
    }
    Ok(())
}

/// The profile that the last of `lineage` extends, which then joins it.
fn parent_of<'a, 'i>(
    profiles: &'a DeTable<'i>,
    lineage: &mut Vec<String>,
    extends: &DeValue<'_>,
) -> Result<&'a DeTable<'i>, ValidationError> {
    let child = lineage.last().cloned().unwrap_or_default();
    let invalid = |message: String| ValidationError::at(&["profiles", &child, EXTENDS], message);
    let Some(name) = extends.as_str() else {
        return Err(invalid("must be the name of one profile, in quotes".into()));
    };
    let is_circle = lineage.iter().any(|earlier| earlier == name);
    lineage.push(name.to_owned());
    if is_circle {
        return Err(invalid(format!("goes in a circle: {}", lineage.join(", "))));
    }
    let found = profiles.get(name).and_then(|it| it.get_ref().as_table());
    found.ok_or_else(|| {
        let others: Vec<&str> = profiles.keys().map(|name| &**name.get_ref()).collect();
        let others = others.into_iter().filter(|other| *other != child);
        invalid(format!("there is no profile `{name}`")).suggesting(name, others)
    })
}

/// Tables merge. Any other value of the child's replaces the parent's.
fn inherit<'i>(child: &mut DeTable<'i>, mut parent: DeTable<'i>) {
    if child.contains_key("upstream") || SECRETS.iter().any(|key| child.contains_key(*key)) {
        for key in SECRETS {
            parent.remove(key);
        }
    }
    for (key, value) in parent {
        match child.get_mut(&key).map(Spanned::get_mut) {
            None => drop(child.insert(key, value)),
            Some(DeValue::Table(own)) => {
                if let DeValue::Table(inherited) = value.into_inner() {
                    inherit(own, inherited);
                }
            }
            Some(_) => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::config::Config;

    const BASE: &str = "[profiles.base]\nimage = 'i'\nrecord = true\nenv = { A = '1', B = '1' }\n\
                        egress = { allow = ['a.example.com'], approvals = true }\n";

    #[test]
    fn tables_merge_and_other_values_replace_through_any_number_of_parents() {
        let extending = Config::from_text(&format!(
            "[profiles.a]\nextends = 'b'\nrecord = false\negress.allow = ['b.example.com']\n\
             [profiles.b]\nextends = 'base'\ndockerfile = 'D'\nenv.B = '2'\n{BASE}"
        ));
        let whole = Config::from_text(
            "[profiles.a]\ndockerfile = 'D'\nenv = { A = '1', B = '2' }\n\
             egress = { allow = ['b.example.com'], approvals = true }",
        );
        assert_eq!(
            extending.unwrap().profiles["a"],
            whole.unwrap().profiles["a"]
        );
    }

    #[test]
    fn a_secret_does_not_follow_a_credential_to_another_server() {
        let config = Config::from_text(&format!(
            "{BASE}credentials.api = {{ upstream = 'https://example.com', header = 'h', \
             paths = ['/'], secret_file = 's' }}\n\
             [profiles.a]\nextends = 'base'\ncredentials.api.upstream = 'https://example.org'\n\
             [profiles.b]\nextends = 'base'\ncredentials.api.secret_env = 'S'\n\
             [profiles.c]\nextends = 'base'\ncredentials.api.optional = true"
        ));
        let profiles = config.unwrap().profiles;
        let has_file = |name: &str| profiles[name].credentials["api"].secret_file.is_some();
        assert_eq!(["a", "b", "c"].map(has_file), [false, false, true]);
    }

    #[test]
    fn errors_name_the_line_that_is_to_be_changed() {
        for (profiles, expected) in [
            (
                "a.extends = 'bse'",
                "g.toml:2: profiles.a.extends: there is no profile `bse`; did you mean `base`?",
            ),
            (
                "a.extends = 'b'\nb.extends = 'a'",
                "g.toml:3: profiles.b.extends: goes in a circle: a, b, a",
            ),
            (
                "a.extends = ['base']",
                "g.toml:2: profiles.a.extends: must be the name of one profile",
            ),
            (
                "a = { extends = 'base', container = 'c' }",
                "g.toml:2: profiles.a.egress, inherited from `base`: applies only to a profile",
            ),
            (
                "a.extends = 'b'\nb.extends = 'c'\nc = { extends = 'base', memory = 'much' }",
                "g.toml:4: profiles.a.memory, inherited from `c`: ",
            ),
            (
                "a.extends = 'c'\nc = { extends = 'base', mounts = [{ target = 1 }] }",
                "g.toml:3: profiles.a.mounts.target, inherited from `c`: ",
            ),
            (
                "a = { extends = 'c', memory = 'much' }\nc = { extends = 'base', memory = '1GiB' }",
                "g.toml:2: profiles.a.memory: ",
            ),
        ] {
            let error = Config::from_text(&format!("[profiles]\n{profiles}\n{BASE}")).unwrap_err();
            assert!(error.starts_with(expected), "{error}");
        }
    }
}
