//! What `check` compares with: a recording, or a text file that people review and edit.

mod entry;
mod error;
mod rule;
mod source;
mod spelling;
mod text_file;
mod update;
mod uses;
mod words;

pub(super) use self::entry::accepting_line;
pub use self::{
    error::{BaselineError, LineError},
    source::Baseline,
    update::Updated,
    uses::AcceptedUses,
};
