//! The daemon's state, which outlives every link.

use std::path::PathBuf;
use std::rc::Rc;

use crate::children::Children;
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
}
