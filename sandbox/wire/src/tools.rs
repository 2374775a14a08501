//! What gateway and guest agree on to add the agents of a profile's `tools` image to another image.

/// The folder whose programs are put on `PATH`.
pub const PROGRAMS: &str = "/opt/agents/bin";
/// The variable that a container with `tools` has, so that its guest does that.
pub const HAS_TOOLS: &str = "ARQ_TOOLS";

/// The folder of [`crate::pod::RUNTIME_DIR`] that `arq-guest copy-tools` makes. It is whole once it exists.
pub const COPY: &str = "tools";

/// What is taken from the image: each folder's name in [`COPY`], and its path in both images.
pub const FOLDERS: [(&str, &str); 3] = [
    ("agents", "/opt/agents"),
    ("claude-code", "/etc/claude-code"),
    ("codex", "/etc/codex"),
];
