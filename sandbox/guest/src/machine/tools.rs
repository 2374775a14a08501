//! Puts the agents of a profile's `tools` on `PATH`.

use arq_wire::tools::{HAS_TOOLS, PROGRAMS};

use super::variables::Variables;

/// They come first, so that an image's own copy of an agent does not take the place of the operator's.
pub fn add_to_path(variables: &mut Variables<'_>) {
    if std::env::var_os(HAS_TOOLS).is_some()
        && let Some(path) = variables.get("PATH")
    {
        variables.set("PATH", format!("{PROGRAMS}:{path}"));
    }
}
