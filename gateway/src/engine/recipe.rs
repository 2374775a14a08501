//! What a sandbox was asked to be made of, where that differs from its profile.

use crate::model::names::{ImageName, RunAs, ServiceName};

/// The default is a sandbox exactly as its profile describes it. A fork has its source's recipe.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Recipe {
    /// In the place of the profile's `image` or `dockerfile`.
    pub image: Option<ImageName>,
    /// A shell command, in the place of the profile's `setup`.
    pub setup: Option<String>,
    /// The profile's services that it has beside the default ones. Sorted, each once.
    pub with: Vec<ServiceName>,
    /// The user that it was made for. Where its image picks the user, it keeps this one, so that
    /// its files stay its own whatever becomes of the image or the profile. `None` is 1000:1000.
    pub run_as: Option<RunAs>,
}

impl Recipe {
    /// Whether both come of the same flags.
    pub fn has_flags_of(&self, other: &Self) -> bool {
        (&self.image, &self.setup, &self.with) == (&other.image, &other.setup, &other.with)
    }
}
