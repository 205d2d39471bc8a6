//! What observatory's crates share that is not about sandboxes: text that is safe to print, styled
//! documents, and files as people save them. It is internal, and promises nothing.

#![forbid(unsafe_code)]

pub mod document;
pub mod files;
pub mod phrase;
mod text;
mod vocabulary;

pub use text::Text;
