//! What `check` compares with: a recording, or a text file that people review and edit.

mod entry;
mod error;
mod ignore;
mod source;
mod spelling;
mod text_file;
mod update;
mod uses;
mod words;

pub use self::{
    error::{BaselineError, LineError},
    source::Baseline,
    update::Updated,
    uses::AcceptedUses,
};
