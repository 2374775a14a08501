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

fn spelled(name: &str, longest: usize, first: fn(char) -> bool, later: &str) -> bool {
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
    |name| spelled(name, 31, lower, "-") && name != CONTROL_LOGIN,
    "a profile name: use up to 31 of a-z, 0-9 and `-`, not starting with `-`, and not `arq`"
);

name!(
    /// The part of a login name after the dot.
    Suffix,
    |name| spelled(name, 31, lower, "-"),
    "a sandbox name: use up to 31 of a-z, 0-9 and `-`, not starting with `-`"
);

name!(
    UserName,
    |name| spelled(name, 64, lower, "-._@"),
    "a user name: use up to 64 of a-z, 0-9 and `-._@`, starting with a letter or digit"
);

name!(
    /// What labels this gateway's objects on the engine.
    Instance,
    |name| spelled(name, 31, lower, "-"),
    "an instance name: use up to 31 of a-z, 0-9 and `-`, not starting with `-`"
);

name!(
    /// A container's name or id. bollard puts it into URLs unescaped.
    ContainerName,
    |name| spelled(name, 253, alphanumeric, "-._"),
    "a container name: use letters, digits and `-._`, starting with a letter or digit"
);

name!(
    /// A user in a container, as Docker takes it.
    RunAs,
    |name| name.splitn(2, ':').all(|part| spelled(part, 64, |c| alphanumeric(c) || c == '_', "-.$")),
    "a user: write a name, a UID or UID:GID"
);

name!(
    VariableName,
    |name| spelled(
        name,
        256,
        |c| c.is_ascii_alphabetic() || c == '_',
        "0123456789"
    ),
    "a variable's name: use letters, digits and `_`, not starting with a digit"
);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_refuse_what_could_escape_a_path_or_url() {
        for bad in ["", "..", "a/b", "-a", "a b", "a?b", "a\n", "é"] {
            assert!(bad.parse::<UserName>().is_err(), "{bad:?}");
            assert!(bad.parse::<ProfileName>().is_err(), "{bad:?}");
            assert!(bad.parse::<ContainerName>().is_err(), "{bad:?}");
        }
        assert!("arq".parse::<ProfileName>().is_err());
        assert!("a.b_c@example.com".parse::<UserName>().is_ok());
        assert!("1000:1000".parse::<RunAs>().is_ok());
        assert!("1:2:3".parse::<RunAs>().is_err());
    }
}
