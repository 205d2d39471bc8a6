//! The type of each syscall's arguments, from signatures.txt.

use std::{collections::HashMap, sync::LazyLock};

use super::flags::{self, FlagSet};
use crate::model::Abi;

#[derive(Clone, Copy)]
pub(super) enum Type {
    Int,
    Size,
    Hex,
    Pointer,
    Mode,
    /// Left out unless the argument before it says to create a file.
    ModeIfCreating,
    Signal,
    Descriptor,
    ClosedDescriptor,
    Folder,
    Path,
    String,
    Strings,
    SocketAddress,
    Detail,
    Flags(&'static FlagSet),
}

/// What has to be read in the calling task to show an argument.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pointee {
    /// Text that ends with a NUL.
    String,
    /// A list of such texts, as `execve` takes.
    Strings,
    /// Its length is the next argument.
    SocketAddress,
    /// What the descriptor refers to.
    File,
}

/// The types of one syscall's arguments.
pub struct Signature {
    pub(super) arguments: Vec<Type>,
    pub(super) paths: Vec<usize>,
    /// Whether its result is a new descriptor.
    pub returns_descriptor: bool,
}

impl Signature {
    /// `None` for a call that the table lacks.
    pub fn of(abi: Abi, syscall: &str) -> Option<&'static Self> {
        static TABLE: LazyLock<HashMap<&str, Signature>> = LazyLock::new(|| {
            let lines =
                include_str!("signatures.txt").lines().filter(|line| !line.starts_with('#'));
            let entries = lines.filter_map(|line| line.split_once(':'));
            entries
                .flat_map(|(calls, types)| {
                    calls.split(' ').map(|call| (call, Signature::parse(types)))
                })
                .collect()
        });
        TABLE.get(syscall).filter(|_| !abi.facts().indirect_calls.contains(&syscall))
    }

    fn parse(types: &str) -> Self {
        let word = |word| match word {
            "int" => Type::Int,
            "size" => Type::Size,
            "hex" => Type::Hex,
            "ptr" => Type::Pointer,
            "mode" => Type::Mode,
            "?mode" => Type::ModeIfCreating,
            "sig" => Type::Signal,
            "fd" => Type::Descriptor,
            "closes" => Type::ClosedDescriptor,
            "at" => Type::Folder,
            "path" => Type::Path,
            "str" => Type::String,
            "argv" => Type::Strings,
            "addr" => Type::SocketAddress,
            "*" => Type::Detail,
            name => Type::Flags(flags::named(name).expect("a test parses the table")),
        };
        let arguments: Vec<_> =
            types.trim_end_matches(">fd").split_whitespace().map(word).collect();
        let paths =
            (0..arguments.len()).filter(|&at| matches!(arguments[at], Type::Path)).collect();
        Self { arguments, paths, returns_descriptor: types.ends_with(">fd") }
    }

    /// With each argument's position.
    pub fn pointees(&self) -> impl Iterator<Item = (usize, Pointee)> {
        let pointee = |kind: &Type| match kind {
            Type::Path | Type::String => Some(Pointee::String),
            Type::Strings => Some(Pointee::Strings),
            Type::SocketAddress => Some(Pointee::SocketAddress),
            Type::Descriptor | Type::ClosedDescriptor | Type::Folder => Some(Pointee::File),
            _ => None,
        };
        self.arguments.iter().enumerate().filter_map(move |(at, kind)| Some((at, pointee(kind)?)))
    }

    /// Whether the call may do away with what its arguments refer to, so that it must be read first.
    pub fn destroys_arguments(&self) -> bool {
        self.arguments.iter().any(|kind| matches!(kind, Type::ClosedDescriptor | Type::Strings))
    }
}
