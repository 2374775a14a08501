//! Makes a sandbox behave as an ordinary machine would, whatever its image.
//!
//! Nearly all of that is done through the variables of each process that the guest starts.

mod caches;
mod locale;
mod login;
mod processors;
mod proxy_variables;
mod terminfo;
mod tmp;
mod tools;
mod variables;

use arq_wire::machine::SAVED_PATH;
use arq_wire::{Process, Program};

use crate::children::Children;
use caches::Caches;
pub use caches::mirror_all as mirror_caches;
pub use login::print_variables;
pub use tmp::sweep as sweep_tmp;
use variables::Variables;

pub struct Machine {
    caches: Caches,
    /// The sandbox's share, if it can see more.
    processors: Option<usize>,
}

impl Machine {
    /// For a sandbox that is starting. What takes time goes on in children.
    pub fn start(children: &Children) -> Self {
        tmp::clear(children);
        Self {
            caches: Caches::prepare(children),
            processors: processors::share(),
        }
    }

    pub async fn complete(&self, mut process: Process, children: &Children) -> Process {
        if process.program == Program::Sftp {
            return process;
        }
        let mut variables = Variables::new(&mut process.env);
        self.caches.redirect(&mut variables).await;
        processors::announce(self.processors, &mut variables);
        proxy_variables::complete(&mut variables);
        locale::replace_missing(&mut variables);
        terminfo::provide(&mut variables);
        tools::add_to_path(&mut variables);
        if let Some(path) = variables.get("PATH") {
            variables.set(SAVED_PATH, path);
        }
        if matches!(process.program, Program::Argv(_)) {
            login::add_variables(&mut process, children).await;
        }
        process
    }
}
