//! Writes strings, and lists of them.

use crate::model::text::Text;

/// As in `["ls", "-l"]`.
pub fn string_list(strings: &[Text], is_cut: bool) -> Text {
    let items: Vec<_> =
        strings.iter().map(quoted).chain(is_cut.then(|| "...".to_owned())).collect();
    format!("[{}]", items.join(", ")).into()
}

pub fn quoted(text: &Text) -> String {
    format!("\"{}\"", text.replace('"', "\\\""))
}
