//! What a sandbox was asked to be made of, where that differs from its profile.

use serde::{Deserialize, Serialize};

use crate::model::names::{ImageName, RunAs, ServiceName};
use crate::model::repository::{Repository, Start};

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
    pub checkout: Option<Box<Checkout>>,
}

/// The repositories that a sandbox may reach. It is kept in a label, so its fields keep their names.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Checkout {
    pub repository: Repository,
    pub start: Start,
    /// It may only read these.
    pub submodules: Vec<Repository>,
    /// Whether the recipe's `image`, or its lack, comes of the repository and of no flag.
    pub chose_image: bool,
}

impl Checkout {
    pub fn all(&self) -> impl Iterator<Item = &Repository> {
        std::iter::once(&self.repository).chain(&self.submodules)
    }
}

impl Recipe {
    /// Whether both come of the same flags.
    pub fn has_flags_of(&self, other: &Self) -> bool {
        self.as_asked() == other.as_asked()
    }

    fn as_asked(&self) -> Self {
        let mut asked = Self {
            run_as: None,
            ..self.clone()
        };
        if asked
            .checkout
            .as_mut()
            .is_some_and(|it| std::mem::take(&mut it.chose_image))
        {
            asked.image = None;
        }
        asked
    }
}
