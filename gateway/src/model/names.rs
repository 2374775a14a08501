//! Names that cannot hold a bad value, so that they are safe in a path, a label or a URL.

use std::borrow::Borrow;
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// The login name that leads to the control commands.
pub const CONTROL_LOGIN: &str = "arq";

macro_rules! name {
    ($(#[$doc:meta])* $type:ident, $valid:expr, $rule:literal) => {
        $(#[$doc])*
        #[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(try_from = "String")]
        pub struct $type(String);

        impl TryFrom<String> for $type {
            type Error = String;

            fn try_from(name: String) -> Result<Self, String> {
                let valid: fn(&str) -> bool = $valid;
                if valid(&name) {
                    Ok(Self(name))
                } else {
                    Err(format!("{name:?} is not {}", $rule))
                }
            }
        }

        impl FromStr for $type {
            type Err = String;

            fn from_str(name: &str) -> Result<Self, String> {
                name.to_owned().try_into()
            }
        }

        impl std::ops::Deref for $type {
            type Target = str;

            fn deref(&self) -> &str {
                &self.0
            }
        }

        impl Borrow<str> for $type {
            fn borrow(&self) -> &str {
                &self.0
            }
        }

        impl fmt::Display for $type {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(&self.0)
            }
        }
    };
}

/// Whether `name` starts with a character that `first` takes, and goes on with those or any of `later`.
fn matches_charset(name: &str, longest: usize, first: fn(char) -> bool, later: &str) -> bool {
    name.len() <= longest
        && name.starts_with(first)
        && name.chars().all(|c| first(c) || later.contains(c))
}

fn lower(c: char) -> bool {
    c.is_ascii_lowercase() || c.is_ascii_digit()
}

fn alphanumeric(c: char) -> bool {
    c.is_ascii_alphanumeric()
}

name!(
    ProfileName,
    |name| matches_charset(name, 31, lower, "-") && name != CONTROL_LOGIN,
    "a profile name: use up to 31 of a-z, 0-9 and `-`, not starting with `-`, and not `arq`"
);

name!(
    /// A key of a profile's `services`.
    ServiceName,
    |name| matches_charset(name, 31, lower, "-") && !name.ends_with('-'),
    "a service's name: use up to 31 of a-z, 0-9 and `-`, not starting or ending with `-`"
);

name!(
    /// The part of a login name after the dot.
    Suffix,
    |name| matches_charset(name, 31, lower, "-"),
    "a sandbox name: use up to 31 of a-z, 0-9 and `-`, not starting with `-`"
);

name!(
    UserName,
    |name| matches_charset(name, 64, lower, "-._@"),
    "a user name: use up to 64 of a-z, 0-9 and `-._@`, starting with a letter or digit"
);

name!(
    /// What labels this gateway's objects on the engine.
    Instance,
    |name| matches_charset(name, 31, lower, "-"),
    "an instance name: use up to 31 of a-z, 0-9 and `-`, not starting with `-`"
);

name!(
    /// The name or id of a container, or of a network or runtime. bollard puts it into URLs unescaped.
    ResourceName,
    |name| matches_charset(name, 253, alphanumeric, "-._"),
    "a name that the engine takes: use letters, digits and `-._`, starting with a letter or digit"
);

name!(
    /// A user in a container, as Docker takes it.
    RunAs,
    |name| name.splitn(2, ':').all(|part| matches_charset(part, 64, |c| alphanumeric(c) || c == '_', "-.$")),
    "a user: write a name, a UID or UID:GID"
);

name!(
    VariableName,
    |name| matches_charset(
        name,
        256,
        |c| c.is_ascii_alphabetic() || c == '_',
        "0123456789"
    ),
    "a variable's name: use letters, digits and `_`, not starting with a digit"
);

name!(
    /// An image's reference. bollard puts it into URLs unescaped.
    ImageName,
    |name| matches_charset(name, 512, alphanumeric, "-._/:@") && !name.contains(".."),
    "an image's name, such as \"debian:bookworm\""
);

name!(
    /// A sandbox's random id. Records are kept by it, so a reused name inherits nothing.
    SandboxId,
    |name| name.len() == 12 && name.bytes().all(|c| matches!(c, b'0'..=b'9' | b'a'..=b'f')),
    "a sandbox's id"
);

name!(
    /// What users type after `ssh` to reach this gateway.
    HostAlias,
    |name| matches_charset(name, 253, alphanumeric, "-._"),
    "a host's name: use letters, digits and `-._`"
);

impl Default for HostAlias {
    fn default() -> Self {
        Self("arq-runner".into())
    }
}

impl RunAs {
    /// Whether it is `"image"`, which stands for the image's own `USER`.
    pub fn is_image(&self) -> bool {
        self.0 == "image"
    }

    /// Whether it names root, in any image.
    pub fn is_root(&self) -> bool {
        let user = self.0.split(':').next().unwrap_or_default();
        user == "root" || user.parse() == Ok(0_u32)
    }
}

impl ResourceName {
    /// The name of Docker's network that has no interface but loopback.
    pub fn none() -> Self {
        Self("none".into())
    }
}

name!(
    CredentialName,
    |name| matches_charset(name, 31, lower, "-_"),
    "a credential's name: use up to 31 of a-z, 0-9, `-` and `_`"
);

name!(
    /// A repository's path on its forge, without `.git`. It stands in a URL as it is.
    RepoPath,
    |path| {
        let is_step = |step: &str| {
            matches_charset(step, 100, |c| alphanumeric(c) || "._~".contains(c), "-+")
                && !step.trim_matches('.').is_empty()
                && !step.to_ascii_lowercase().ends_with(".git")
        };
        path.len() <= 255 && path.split('/').all(is_step)
    },
    "a repository's path, such as \"team/app\""
);

impl SandboxId {
    /// An id that is always the same for these parts.
    pub fn derived(parts: [&str; 2]) -> Self {
        Self(format!("{:.12}", crate::model::digest::short(parts)))
    }

    pub fn random() -> Self {
        Self(format!("{:012x}", rand::random::<u64>() >> 16))
    }
}

/// `PROFILE` or `PROFILE.SUFFIX`.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SandboxName {
    pub profile: ProfileName,
    pub suffix: Option<Suffix>,
}

impl Serialize for SandboxName {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for SandboxName {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?
            .parse()
            .map_err(serde::de::Error::custom)
    }
}

impl SandboxName {
    /// The name of an ephemeral sandbox: `PROFILE.ID`.
    pub fn generated(profile: ProfileName, id: &SandboxId) -> Self {
        Self {
            profile,
            suffix: Some(Suffix(id.to_string())),
        }
    }

    /// What `user` must type for this sandbox of `owner`: the owner too, if that is someone else.
    pub fn as_typed_by(&self, user: &UserName, owner: &UserName) -> String {
        if owner == user {
            self.to_string()
        } else {
            format!("{owner}/{self}")
        }
    }
}

impl FromStr for SandboxName {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let name = name.to_ascii_lowercase();
        Ok(match name.split_once('.') {
            Some((profile, suffix)) => Self {
                profile: profile.parse()?,
                suffix: Some(suffix.parse()?),
            },
            None => Self {
                profile: name.parse()?,
                suffix: None,
            },
        })
    }
}

impl fmt::Display for SandboxName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.profile)?;
        match &self.suffix {
            Some(suffix) => write!(f, ".{suffix}"),
            None => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_refuse_what_could_escape_a_path_or_url() {
        for bad in ["", "..", "a/b", "-a", "a b", "a?b", "a\n", "é"] {
            assert!(bad.parse::<UserName>().is_err(), "{bad:?}");
            assert!(bad.parse::<ProfileName>().is_err(), "{bad:?}");
            assert!(bad.parse::<ResourceName>().is_err(), "{bad:?}");
        }
        assert!("arq".parse::<ProfileName>().is_err());
        assert!("a.b_c@example.com".parse::<UserName>().is_ok());
        assert!("1000:1000".parse::<RunAs>().is_ok());
        assert!("1:2:3".parse::<RunAs>().is_err());
    }
}
