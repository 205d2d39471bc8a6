//! What the collector passes on so that a sandbox can be named. Naming reads files, which may take
//! any time, so it is not done on the collector's thread.

use observatory_core::model::{SandboxId, text::Text};

pub enum Launch {
    /// A runtime has opened a sandbox. `arguments` is `None` if they were too long to keep.
    Runtime { sandbox: SandboxId, runtime: Text, pid: u32, arguments: Option<Vec<Vec<u8>>> },
    /// Its guest has run its first program.
    Guest { sandbox: SandboxId, runtime: Text, pid: u32, program: Text },
}
