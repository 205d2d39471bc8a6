//! Why a kernel map cannot be made, read or used.

use std::io;

use observatory_support::{files::FileError, phrase::some_of};

use crate::model::{Arch, Text};

/// Why a kernel map cannot be made, read or used.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each variant has its message")]
pub enum MapError {
    #[error(transparent)]
    File(#[from] FileError),
    #[error("{file} is not a map that `observatory kernel-map` made")]
    NotAMap { file: Text, source: io::Error },
    #[error(
        "the map is for another kernel: its build id is {own}, and the recording's ({release}) is \
         {recorded}; make one from that kernel's debug package, or leave out --map"
    )]
    OtherKernel { own: Text, release: Text, recorded: Text },
    #[error(
        "the map is of a kernel for {own}, and the recording was made on {recorded}; make one from that \
         host's debug package, or leave out --map"
    )]
    OtherArchitecture { own: Arch, recorded: Arch },
    #[error(
        "the recording or the map has no build id, so the map ({}) may be for another kernel than \
         {release}; record again, or leave out --map",
        own.as_deref().unwrap_or("of no known release")
    )]
    NoBuildId { own: Option<Text>, release: Text },
    #[error("cannot use {image}; give the kernel's debug package, unpacked")]
    NoDebugInfo { image: Text, source: io::Error },
    #[error("{0} has no kernel/fork.c or any other core file, so it is not a Linux kernel")]
    NotAKernel(Text),
    #[error(
        "{0} has no vmlinux; unpack the kernel's debug package there, as with \
         `dpkg-deb -x linux-image-*-dbg_*.deb DIR`"
    )]
    NoImage(Text),
    #[error(
        "{folder} holds several kernels ({}); unpack the package of one into a folder of its own",
        some_of(.images, 3)
    )]
    SeveralImages { folder: Text, images: Vec<Text> },
    #[error("{folder} has more than the limit of {limit} files")]
    TooManyFiles { folder: Text, limit: usize },
    #[error(
        "{0} is not a kernel's source: it has no kernel/fork.c; give the unpacked tree, or the output \
         of `tar -tf`"
    )]
    NotASource(Text),
}

pub(super) type Result<T> = std::result::Result<T, MapError>;

/// A file that was read, but whose contents are wrong.
pub(super) fn invalid(problem: impl ToString) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, problem.to_string())
}
