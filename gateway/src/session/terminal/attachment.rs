//! Saves a client's stdin in a sandbox, so that its agent can be given the path.

use arq_wire::Program;
use jiff::Timestamp;

use crate::guest::Link;
use crate::model::error::Error;
use crate::session::client::{ChannelIo, Exit};
use crate::session::launch::ProcessSpec;
use crate::session::{process, relay};

const MAX_NAME: usize = 100;
const IS_EMPTY: u32 = 9;
/// A file that is not whole is removed.
const SCRIPT: &str =
    r#"umask 077; set -C; cat >"$1" && { test -s "$1" && exit; s=9; }; rm -f "$1"; exit ${s:-1}"#;

/// Returns the path, which needs no quotes.
pub async fn save(link: &Link, name: &str, client: &mut ChannelIo) -> Result<String, Error> {
    let name = name.rsplit(['/', '\\']).next().unwrap_or_default();
    let name = name.replace(
        |c: char| !c.is_ascii_alphanumeric() && !".-".contains(c),
        "_",
    );
    // Its end says what kind of file it is.
    let name = &name[name.len().saturating_sub(MAX_NAME)..];
    let path = format!("/tmp/arq-{}-{name}", Timestamp::now().as_microsecond());
    let spec = ProcessSpec {
        program: Program::Argv(
            ["/bin/sh", "-c", SCRIPT, "sh", &path]
                .map(String::from)
                .into(),
        ),
        terminal: None,
        env: Default::default(),
        workdir: None,
        run_as: None,
    };
    let (_, mut stream) = process::start(link, spec).await?;
    let feeding = relay::copy_input(
        &mut *client.input,
        &mut stream.sender,
        &client.closed,
        Default::default(),
    );
    let exit = tokio::select! {
        exit = process::copy_output(&mut stream.receiver, &*client.output, "\n") => exit,
        left = feeding => Ok(left.map(|()| Exit::Abandoned)?),
    };
    match exit {
        Ok(Exit::Status(0)) => Ok(path),
        Ok(Exit::Status(IS_EMPTY)) => {
            Err(Error::invalid("stdin is empty").with_hint("end the command with `< FILE`"))
        }
        Ok(_) => Err(Error::unavailable(
            "the file could not be saved in the sandbox",
        )),
        Err(error) => Err(link.map_error(&error).await),
    }
}
