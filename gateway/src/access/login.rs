//! Where a login name leads a user.

use super::Permit;
use crate::config::{Config, Profile};
use crate::failure::{Failure, failure};
use crate::names::{ProfileName, Suffix};

#[derive(Debug, Clone)]
pub struct Destination {
    pub name: ProfileName,
    pub profile: Profile,
}

pub fn destination(config: &Config, permit: &Permit, login: &str) -> Result<Destination, Failure> {
    let user = config.users.get(permit.user()).ok_or_else(|| {
        failure!(
            "the user {} has been removed from this gateway; ask its operator",
            permit.user()
        )
    })?;
    let lower = login.to_ascii_lowercase();
    let (name, suffix) = lower
        .split_once('.')
        .map_or((&*lower, None), |(name, suffix)| (name, Some(suffix)));
    // A profile that is someone else's reads the same as one that does not exist.
    let Some((name, profile)) = config
        .profiles
        .get_key_value(name)
        .filter(|(name, _)| user.may_use(name))
    else {
        let own: Vec<&str> = config
            .profiles
            .keys()
            .filter(|name| user.may_use(name))
            .map(|name| &**name)
            .collect();
        return Err(match own.first() {
            Some(first) => failure!(
                "the login name {login:.64} is not one of your profiles ({}); try `ssh {first}@HOST`",
                own.join(", ")
            ),
            None => failure!(
                "the user {} has no profiles; ask the gateway's operator for one",
                permit.user()
            ),
        });
    };
    if let Some(suffix) = suffix {
        let suffix: Suffix = suffix.parse().map_err(Failure::new)?;
        return Err(failure!(
            "the profile {name} is one shared container and takes no `.{suffix}`; log in as {name}"
        ));
    }
    Ok(Destination {
        name: name.clone(),
        profile: profile.clone(),
    })
}
