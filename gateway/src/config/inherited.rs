//! Traces a profile's value back to the profile that it comes from, for errors.

use toml::de::{DeTable, DeValue};

pub(super) const EXTENDS: &str = "extends";

/// The profile in which `key` is written, if the one that `key` begins with only inherits it.
pub(super) fn origin<'a>(document: &'a DeTable<'_>, key: &[String]) -> Option<&'a str> {
    let [first, heir, rest @ ..] = key else {
        return None;
    };
    let profiles = document.get("profiles").filter(|_| first == "profiles")?;
    let profiles = profiles.get_ref().as_table()?;
    let value_of = |profile: &str, key: &[String]| {
        let profile = profiles.get(profile)?.get_ref();
        // A list is inherited whole, with all that is in it.
        key.iter().try_fold(profile, |it, part| match it {
            DeValue::Table(table) => Some(table.get(part.as_str())?.get_ref()),
            _ => Some(it),
        })
    };
    if value_of(heir, rest).is_some() {
        return None;
    }
    let parent = |profile: &str| value_of(profile, &[EXTENDS.into()])?.as_str();
    // The bound is for a lineage that goes in a circle.
    std::iter::successors(parent(heir), |it| parent(it))
        .take(profiles.len())
        .find(|it| value_of(it, rest).is_some())
}
