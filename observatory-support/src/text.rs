//! Text that came from a sandbox or a file, made safe to print.

use std::{
    borrow::Borrow,
    cell::RefCell,
    cmp::Ordering,
    collections::HashSet,
    fmt::{self, Write},
    ops::Deref,
    sync::Arc,
};

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, de};

/// The most bytes of one text that are kept; the rest becomes `…`.
const MAX_TEXT_BYTES: usize = 4096;

/// A bounded string with nothing in it that a terminal would act on.
///
/// Control characters, direction overrides and invalid UTF-8 are spelt out (`\x1b`) on the way in,
/// so every holder may print it as it is. HTML, Markdown and CSV still need their own quoting.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, JsonSchema, Serialize)]
#[serde(transparent)]
pub struct Text(Arc<str>);

impl Text {
    pub fn from_bytes(bytes: &[u8]) -> Self {
        let mut text = String::new();
        for chunk in bytes[..bytes.len().min(2 * MAX_TEXT_BYTES)].utf8_chunks() {
            chunk.valid().chars().for_each(|c| push_escaped(&mut text, c));
            for byte in chunk.invalid() {
                let _ = write!(text, "\\x{byte:02x}");
            }
        }
        if text.len() > MAX_TEXT_BYTES {
            text.truncate(text.floor_char_boundary(MAX_TEXT_BYTES - '…'.len_utf8()));
            text.push('…');
        }
        Self(text.into())
    }

    /// The text before the first NUL, as in a task's name.
    pub fn from_c_bytes(bytes: &[u8]) -> Self {
        Self::from_bytes(bytes.split(|&byte| byte == 0).next().unwrap_or_default())
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

fn push_escaped(text: &mut String, c: char) {
    let reorders_or_hides = matches!(
        c,
        '\u{61c}' | '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2060}'..='\u{2069}' | '\u{feff}'
    );
    let _ = match c {
        _ if c.is_ascii_control() => write!(text, "\\x{:02x}", u32::from(c)),
        _ if c.is_control() || reorders_or_hides => write!(text, "{}", c.escape_unicode()),
        _ => text.write_char(c),
    };
}

impl From<&str> for Text {
    fn from(text: &str) -> Self {
        Self::from_bytes(text.as_bytes())
    }
}

impl From<String> for Text {
    fn from(text: String) -> Self {
        text.as_str().into()
    }
}

impl Deref for Text {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl Borrow<str> for Text {
    fn borrow(&self) -> &str {
        &self.0
    }
}

impl Ord for Text {
    /// A recording's equal texts mostly share one allocation, and sorting its rows compares millions.
    fn cmp(&self, other: &Self) -> Ordering {
        if Arc::ptr_eq(&self.0, &other.0) { Ordering::Equal } else { self.0.cmp(&other.0) }
    }
}

impl PartialOrd for Text {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq<&str> for Text {
    fn eq(&self, other: &&str) -> bool {
        &*self.0 == *other
    }
}

impl fmt::Display for Text {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

impl<'de> Deserialize<'de> for Text {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Visitor;
        impl de::Visitor<'_> for Visitor {
            type Value = Text;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a string")
            }

            // A recording may come from anyone, so it is escaped again.
            fn visit_str<E>(self, text: &str) -> Result<Text, E> {
                Ok(shared(text))
            }
        }
        deserializer.deserialize_string(Visitor)
    }
}

/// A recording repeats a few names millions of times, so the short texts that were read last are shared.
fn shared(text: &str) -> Text {
    const LONGEST: usize = 64;
    const KEPT: usize = 4096;
    thread_local! {
        static RECENT: RefCell<HashSet<Text>> = RefCell::default();
    }
    if text.len() > LONGEST {
        return text.into();
    }
    RECENT.with_borrow_mut(|recent| {
        recent.get(text).cloned().unwrap_or_else(|| {
            if recent.len() == KEPT {
                recent.clear();
            }
            let text = Text::from(text);
            recent.insert(text.clone());
            text
        })
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spells_out_what_a_terminal_would_act_on() {
        let text = Text::from_bytes(b"a\x1b[2J\xff\n\xc2\x9b\xe2\x80\xaeb");
        assert_eq!(text, r"a\x1b[2J\xff\x0a\u{9b}\u{202e}b");
    }

    #[test]
    fn escaping_twice_changes_nothing_even_at_the_limit() {
        let once = Text::from_bytes(&[0x1b; 3 * MAX_TEXT_BYTES]);
        assert_eq!(once.len(), MAX_TEXT_BYTES);
        assert_eq!(Text::from(once.as_str()), once);
    }
}
