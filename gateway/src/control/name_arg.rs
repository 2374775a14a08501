//! The argument by which a user names a sandbox or a shared home.

/// `[USER/]NAME` in lower case, where NAME may also be a sandbox's id.
///
/// Nothing in it is checked yet. It could be a secret that was typed in the wrong place, so it has
/// neither `Display` nor `Debug`.
#[derive(Clone)]
pub struct NameArg(String);

impl From<String> for NameArg {
    fn from(word: String) -> Self {
        Self(word.to_ascii_lowercase())
    }
}

impl NameArg {
    pub fn owner(&self) -> Option<&str> {
        Some(self.0.split_once('/')?.0)
    }

    pub fn name(&self) -> &str {
        self.0.split_once('/').map_or(&self.0, |(_, name)| name)
    }

    /// The whole word, for a message to the user who typed it.
    pub fn as_typed(&self) -> &str {
        &self.0
    }
}
