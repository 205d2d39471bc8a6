//! Tells how a stream is compressed by its first bytes, and unpacks it.

use std::io::{self, Cursor, Read};

/// A way in which a stream is compressed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Compression {
    Gzip,
    Xz,
    Zstd,
}

impl Compression {
    /// The compression of a stream that starts with these bytes. Six are enough.
    pub fn of(first_bytes: &[u8]) -> Option<Self> {
        match first_bytes {
            [0x1f, 0x8b, ..] => Some(Self::Gzip),
            [0xfd, b'7', b'z', b'X', b'Z', 0, ..] => Some(Self::Xz),
            // A skippable frame may come first, as `pzstd` writes one.
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => Some(Self::Zstd),
            _ => None,
        }
    }

    /// Also gives the stream back, whole. A pipe may hand over even its first bytes in pieces.
    pub fn of_stream<R: Read>(mut stream: R) -> io::Result<(Option<Self>, impl Read)> {
        let mut start = Vec::new();
        stream.by_ref().take(6).read_to_end(&mut start)?;
        Ok((Self::of(&start), Cursor::new(start).chain(stream)))
    }
}

/// Unpacks a stream, or passes it through if it is not compressed. The caller bounds what it reads.
#[cfg(feature = "archives")]
pub fn decompress<'a>(stream: impl Read + 'a) -> io::Result<Box<dyn Read + 'a>> {
    let (compression, stream) = Compression::of_stream(stream)?;
    let stream = io::BufReader::new(stream);
    Ok(match compression {
        None => Box::new(stream),
        Some(Compression::Gzip) => Box::new(flate2::bufread::MultiGzDecoder::new(stream)),
        Some(Compression::Zstd) => Box::new(zstd::Decoder::with_buffer(stream)?),
        Some(Compression::Xz) => {
            use liblzma::stream::{CONCATENATED, Stream};
            const MAX_XZ_BYTES: u64 = 256 << 20;
            let decoder = Stream::new_stream_decoder(MAX_XZ_BYTES, CONCATENATED)?;
            Box::new(liblzma::bufread::XzDecoder::new_stream(stream, decoder))
        }
    })
}
