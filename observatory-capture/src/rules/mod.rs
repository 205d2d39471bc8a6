//! Role and phase rules: one file per runtime, compiled into the table that the kernel programs run.

mod command_line;
mod file;
mod late;
pub(crate) mod sandbox_runtime;
mod table;

pub(crate) use self::command_line::{OciCommand, option_value, words};
pub(crate) use self::late::Facts;
pub use self::table::Rules;
