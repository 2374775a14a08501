//! Reads what an engine says during a build, free of I/O.

use std::collections::HashSet;

use bollard::models::{BuildInfo, BuildInfoAux};

/// The parts of a Dockerfile that the legacy builder refuses or drops, each with its name.
const CONSTRUCTS: [(&str, &str); 8] = [
    ("<<", "a heredoc"),
    ("--mount=", "RUN --mount"),
    ("--network=", "RUN --network"),
    ("--chmod=", "--chmod"),
    ("--link", "--link"),
    ("TARGETARCH", "TARGETARCH"),
    ("PLATFORM", "a platform argument"),
    ("syntax=", "a syntax directive"),
];

/// The name of a construct in `dockerfile` that needs BuildKit, if it has one.
pub fn construct_in(dockerfile: &str) -> Option<&'static str> {
    let mut constructs = CONSTRUCTS.into_iter();
    constructs.find_map(|(mark, name)| dockerfile.contains(mark).then_some(name))
}

/// Whether the legacy builder is at work. An engine without BuildKit uses it, whatever was asked for.
pub fn is_legacy(info: &BuildInfo) -> bool {
    (info.stream.as_ref()).is_some_and(|text| text.starts_with("Step 1/"))
}

/// Turns a build's messages into text.
#[derive(Default)]
pub struct Narrator {
    /// The steps that have been named. Each is reported again as it goes on.
    named: HashSet<String>,
}

impl Narrator {
    pub fn text_of(&mut self, info: BuildInfo) -> String {
        let Some(BuildInfoAux::BuildKit(status)) = info.aux else {
            return info.stream.unwrap_or_default();
        };
        let begun = status
            .vertexes
            .into_iter()
            .filter(|it| it.started.is_some());
        let steps = begun.filter(|it| self.named.insert(it.digest.clone()));
        let names = steps.map(|it| it.name + "\n");
        let output = status
            .logs
            .iter()
            .map(|it| String::from_utf8_lossy(&it.msg).into_owned());
        names.chain(output).collect()
    }
}

/// BuildKit cannot run a step as a named user in an image that has no `/etc/group`, and says "unable to
/// find groups for spec root: invalid argument". The older builder can.
pub fn lacks_user_files(failure: &str) -> bool {
    failure.contains("unable to find ") && failure.contains(": invalid argument")
}
