//! Reads from the engine's events which sandboxes have changed.

use std::collections::HashMap;

use bollard::models::EventMessage;
use bollard::query_parameters::EventsOptions;
use futures_util::{Stream, StreamExt, future};

use super::names::Names;
use super::objects::Objects;
use crate::engine::EngineError;
use crate::engine::labels::{ID, Naming, label};
use crate::model::names::SandboxId;

const TYPES: [&str; 2] = ["container", "volume"];
/// The last three are Podman's.
const ACTIONS: [&str; 12] = [
    "create", "start", "restart", "pause", "unpause", "kill", "die", "stop", "destroy", "died",
    "cleanup", "remove",
];

/// The id of a sandbox at each change to one of its objects. It ends with the connection.
pub fn changes(objects: &Objects) -> Result<impl Stream<Item = SandboxId> + use<>, EngineError> {
    let owned = |words: &[&str]| words.iter().map(|it| (*it).to_owned()).collect();
    let options = EventsOptions {
        // The engine repeats the events that it still has, so none is lost while this connects.
        since: Some("1".into()),
        until: None,
        filters: Some(HashMap::from([
            ("type".into(), owned(&TYPES)),
            ("event".into(), owned(&ACTIONS)),
        ])),
    };
    let names = objects.names.clone();
    let events = objects.client.api()?.events(Some(options));
    Ok(events
        .take_while(|event| future::ready(event.is_ok()))
        .filter_map(move |event| future::ready(event.ok().and_then(|it| sandbox_in(it, &names)))))
}

/// A container's event has its labels, and a volume's only its name.
fn sandbox_in(event: EventMessage, names: &Names) -> Option<SandboxId> {
    let actor = event.actor?;
    let labels = actor.attributes.unwrap_or_default();
    if label(&labels, "arq.instance") == &**names.instance() {
        return label(&labels, ID).parse().ok();
    }
    let name = labels.get("name").or(actor.id.as_ref())?;
    let rest = name.strip_prefix(&format!("arq-{}-", names.instance()))?;
    rest.split('-').next()?.parse().ok()
}
