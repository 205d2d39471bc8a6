//! Reads kernel images and modules as distributions ship them: a bzImage, an Arm Image or an ELF,
//! compressed or not.

use std::io::Read;

use anyhow::{Context, Result, ensure};
use observatory_core::model::Arch;
use observatory_support::files::{Compression, decompress};

/// No kernel or module is near this, even with its debug information.
pub(crate) const MAX_BYTES: u64 = 1 << 30;

const ELF_MAGIC: &[u8] = b"\x7fELF";

/// Offsets in a bzImage, from the kernel's Documentation/arch/x86/boot.rst.
mod header {
    pub(crate) const SETUP_SECTORS: usize = 0x1f1;
    pub(crate) const MAGIC: usize = 0x202;
    pub(crate) const VERSION_POINTER: usize = 0x20e;
    pub(crate) const PAYLOAD_OFFSET: usize = 0x248;
    pub(crate) const PAYLOAD_LENGTH: usize = 0x24c;
    pub(crate) const SECTOR: usize = 512;
}

pub(crate) fn is_elf(bytes: &[u8]) -> bool {
    bytes.starts_with(ELF_MAGIC)
}

pub(crate) fn is_bzimage(bytes: &[u8]) -> bool {
    field(bytes, header::MAGIC) == Some(*b"HdrS")
}

/// What a kernel image is for. `None` if it is none that a monitor boots as it is.
pub(crate) fn architecture(bytes: &[u8]) -> Option<Arch> {
    const ARM_MAGIC: usize = 0x38;
    const ELF_MACHINE: usize = 0x12;
    match field(bytes, ELF_MACHINE).filter(|_| is_elf(bytes)).map(u16::from_le_bytes) {
        Some(libc::EM_X86_64) => Some(Arch::X86_64),
        Some(libc::EM_AARCH64) => Some(Arch::Aarch64),
        _ if is_bzimage(bytes) => Some(Arch::X86_64),
        _ => (field(bytes, ARM_MAGIC) == Some(*b"ARM\x64")).then_some(Arch::Aarch64),
    }
}

/// The stream inside an Arm Image that is compressed, alone or behind an EFI program that unpacks it.
pub(crate) fn compressed_stream(bytes: &[u8]) -> Option<&[u8]> {
    if field(bytes, 4) != Some(*b"zimg") {
        return Compression::of(bytes).map(|_| bytes);
    }
    let number = |offset| usize::try_from(u32::from_le_bytes(field(bytes, offset)?)).ok();
    bytes.get(number(8)?..)?.get(..number(12)?)
}

fn field<const N: usize>(bytes: &[u8], offset: usize) -> Option<[u8; N]> {
    bytes.get(offset..)?.first_chunk().copied()
}

/// What `uname -r` would say under this kernel.
pub(crate) fn release(image: &[u8]) -> Option<String> {
    let start = if is_bzimage(image) {
        usize::from(u16::from_le_bytes(field(image, header::VERSION_POINTER)?)) + header::SECTOR
    } else {
        const BANNER: &[u8] = b"Linux version ";
        let is_banner =
            |text: &[u8]| text.starts_with(BANNER) && text[BANNER.len()].is_ascii_digit();
        image.windows(BANNER.len() + 1).position(is_banner)? + BANNER.len()
    };
    let in_release = |byte: &&u8| byte.is_ascii_alphanumeric() || b".-+_~".contains(byte);
    let bytes = image.get(start..)?.iter().take(64).take_while(in_release);
    Some(bytes.map(|&byte| char::from(byte)).collect::<String>()).filter(|text| !text.is_empty())
}

/// The ELF inside a bzImage.
pub(crate) fn extract_elf(bzimage: &[u8]) -> Result<Vec<u8>> {
    let payload = || {
        let number = |offset| usize::try_from(u32::from_le_bytes(field(bzimage, offset)?)).ok();
        let setup = (usize::from(*bzimage.get(header::SETUP_SECTORS)?) + 1) * header::SECTOR;
        let start = setup + number(header::PAYLOAD_OFFSET)?;
        bzimage.get(start..start + number(header::PAYLOAD_LENGTH)?)
    };
    let payload = payload().context("the file is cut short")?;
    // The unpacked size follows the stream in 4 bytes, but for gzip, whose stream ends with it.
    let has_trailer = Compression::of(payload).is_some_and(|it| it != Compression::Gzip);
    decompress_elf(&payload[..payload.len() - if has_trailer { 4 } else { 0 }])
}

pub(crate) fn decompress_elf(bytes: &[u8]) -> Result<Vec<u8>> {
    ensure!(
        is_elf(bytes) || Compression::of(bytes).is_some(),
        "its compression is none of xz, zstd and gzip"
    );
    let elf = unpack(bytes)?;
    ensure!(is_elf(&elf), "it holds no ELF file");
    Ok(elf)
}

pub(crate) fn unpack(bytes: &[u8]) -> Result<Vec<u8>> {
    let mut contents = Vec::new();
    let length = decompress(bytes)?.take(MAX_BYTES).read_to_end(&mut contents)?;
    ensure!((length as u64) < MAX_BYTES, "it unpacks to more than {} MiB", MAX_BYTES >> 20);
    Ok(contents)
}

#[cfg(test)]
mod tests {
    use super::*;

    const ELF: &[u8] = b"\x7fELF Linux version %s\0 Linux version 6.12.9+deb-amd64 (builder)";

    fn bzimage(compressed: &[u8]) -> Vec<u8> {
        let is_gzip = Compression::of(compressed) == Some(Compression::Gzip);
        let payload = [compressed, if is_gzip { &[] } else { &[1, 2, 3, 4] }].concat();
        let mut image = vec![0; 2 * header::SECTOR + 16];
        let mut put = |at: usize, bytes: &[u8]| image[at..][..bytes.len()].copy_from_slice(bytes);
        put(header::SETUP_SECTORS, &[1]);
        put(header::MAGIC, b"HdrS");
        put(header::VERSION_POINTER, &[0, 1]);
        put(0x300, b"6.1.0-9-amd64 (builder)");
        put(header::PAYLOAD_OFFSET, &[16]);
        put(header::PAYLOAD_LENGTH, &u32::try_from(payload.len()).unwrap().to_le_bytes());
        [image, payload].concat()
    }

    #[test]
    fn unpacks_each_compression() {
        let mut gzip = Vec::new();
        flate2::read::GzEncoder::new(ELF, Default::default()).read_to_end(&mut gzip).unwrap();
        let xz = liblzma::encode_all(ELF, 0).unwrap();
        for compressed in [gzip, xz, zstd::encode_all(ELF, 0).unwrap()] {
            assert_eq!(extract_elf(&bzimage(&compressed)).unwrap(), ELF);
        }
    }

    #[test]
    fn reads_the_release_of_both_formats() {
        assert_eq!(release(&bzimage(ELF)).as_deref(), Some("6.1.0-9-amd64"));
        assert_eq!(release(ELF).as_deref(), Some("6.12.9+deb-amd64"));
    }

    #[test]
    fn an_arm_image_is_found_bare_compressed_and_behind_an_efi_program() {
        let image = [&[0; 0x38][..], b"ARM\x64"].concat();
        assert_eq!(
            [&image, &bzimage(ELF)].map(|it| architecture(it)),
            [Arch::Aarch64, Arch::X86_64].map(Some)
        );
        assert_eq!(compressed_stream(&image), None);
        let stream = zstd::encode_all(&image[..], 0).unwrap();
        let length = u32::try_from(stream.len()).unwrap().to_le_bytes();
        let efi = [&b"MZ\0\0zimg\x10\0\0\0"[..], &length, &stream, b"signature"].concat();
        for file in [stream, efi] {
            assert_eq!(unpack(compressed_stream(&file).unwrap()).unwrap(), image);
        }
    }

    #[test]
    fn an_image_cut_anywhere_is_an_error() {
        let image = bzimage(&zstd::encode_all(ELF, 0).unwrap());
        for length in 0..image.len() {
            release(&image[..length]);
            assert!(extract_elf(&image[..length]).is_err(), "cut to {length}");
        }
    }
}
