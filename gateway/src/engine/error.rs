//! Why a call to an engine failed, and how that is put to a user.

use crate::model::error::Error;
use crate::model::names::ResourceName;

#[derive(Debug, Clone, thiserror::Error)]
pub enum EngineError {
    /// The call may still take effect.
    #[error("cannot reach the container engine at {host} ({cause})")]
    Unreachable { host: String, cause: String },
    #[error("the container {0} does not exist")]
    Missing(ResourceName),
    #[error("the container {0} is stopped")]
    Stopped(ResourceName),
    /// The engine answered with an error that the gateway does not recognise.
    #[error("the container engine refused: {0}")]
    Refused(String),
    /// Already in the user's words, with its kind and its remedy.
    #[error(transparent)]
    Failed(#[from] Error),
}

impl EngineError {
    /// The refusal to remove a shared home that these sandboxes or containers have.
    pub(super) fn home_in_use(users: &[String]) -> Self {
        let hint = format!("remove {} first", users.join(", "));
        Error::conflict("that home is in use")
            .with_hint(hint)
            .into()
    }
}

impl From<EngineError> for Error {
    fn from(error: EngineError) -> Self {
        let converted = match &error {
            EngineError::Failed(error) => return error.clone(),
            EngineError::Unreachable { .. } => Self::unavailable(&error)
                .with_hint("start it, or correct `[engine]`, and try again"),
            EngineError::Missing(_) => {
                Self::not_found(&error).with_hint("create it, or correct the profile's `container`")
            }
            EngineError::Stopped(_) => {
                Self::conflict(&error).with_hint("start it, and connect again")
            }
            EngineError::Refused(_) => Self::unavailable(&error)
                .with_hint("ask the gateway's operator to run `arq-gateway check`"),
        };
        converted.with_source(error)
    }
}
