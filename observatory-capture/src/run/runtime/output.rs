//! Makes a command's output safe for a terminal, piece by piece as it arrives.

use observatory_core::model::Text;

/// One stream. It holds back a character whose last bytes have not arrived.
#[derive(Default)]
pub(crate) struct Printable(Vec<u8>);

impl Printable {
    /// Transport breaks and tabs stay, and all else that a terminal would act on is spelt out.
    pub(crate) fn push(&mut self, bytes: impl IntoIterator<Item = u8>) -> String {
        self.0.extend(bytes);
        let unfinished = self.0.utf8_chunks().last().map_or(0, |chunk| chunk.invalid().len());
        let rest = self.0.split_off(self.0.len() - unfinished);
        escape(&std::mem::replace(&mut self.0, rest))
    }

    pub(crate) fn finish(self) -> String {
        escape(&self.0)
    }
}

fn escape(bytes: &[u8]) -> String {
    let mut text = String::new();
    for chunk in bytes.utf8_chunks() {
        for c in chunk.valid().chars() {
            match c {
                '\n' | '\t' | ' '..='~' => text.push(c),
                _ => text += &Text::from(c.to_string()),
            }
        }
        text += &Text::from_bytes(chunk.invalid());
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn output_reads_the_same_however_it_is_cut() {
        let sent = b"caf\xc3\xa9\t\x1b[2J\xff\n\xe2\x82";
        for size in 1..=sent.len() {
            let mut stream = Printable::default();
            let text: String = sent.chunks(size).map(|it| stream.push(it.to_vec())).collect();
            assert_eq!(text + &stream.finish(), "café\t\\x1b[2J\\xff\n\\xe2\\x82");
        }
    }
}
