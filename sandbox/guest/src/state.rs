//! The daemon's state, which outlives every link.

use std::path::PathBuf;
use std::rc::Rc;

use arq_wire::Process;

use crate::children::Children;
use crate::machine::Machine;
use crate::proxy::Proxy;
use crate::terminal::MainTerminal;

/// What all links share.
pub struct Guest {
    pub children: Children,
    pub terminal: Rc<MainTerminal>,
    /// A writable folder, such as /tmp, that others may share.
    pub scratch: PathBuf,
    /// Only in a sandbox that the gateway created.
    pub proxy: Option<Rc<Proxy>>,
    /// The same.
    pub machine: Option<Machine>,
}

impl Guest {
    /// `process` with all the variables that it is to have.
    pub async fn complete(&self, process: Process) -> Process {
        match &self.machine {
            // Boxed, so that an idle session does not keep the memory that this took.
            Some(machine) => Box::pin(machine.complete(process, &self.children)).await,
            None => process,
        }
    }
}
