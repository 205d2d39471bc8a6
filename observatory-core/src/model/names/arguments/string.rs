//! Writes strings, and lists of them.

use crate::model::{Text, names::Pointee};

impl Pointee {
    /// As in `["ls", "-l"]`.
    pub fn string_list(strings: &[Text], is_cut: bool) -> Text {
        let items: Vec<_> =
            strings.iter().map(quoted).chain(is_cut.then(|| "...".to_owned())).collect();
        format!("[{}]", items.join(", ")).into()
    }
}

pub(super) fn quoted(text: &Text) -> String {
    format!("\"{}\"", text.replace('"', "\\\""))
}
