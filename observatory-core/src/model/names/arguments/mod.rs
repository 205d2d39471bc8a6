//! Writes a syscall as strace does: `openat(AT_FDCWD, "/x", O_RDWR|O_CREAT, 0640)`.

mod address;
mod flags;
mod signature;
mod string;

pub use self::signature::{Pointee, Signature};
use self::{signature::Type, string::quoted};
use crate::model::{Abi, Arch, Text, names::Detail};

const AT_FDCWD: i32 = -100;
/// `O_CREAT`, and the bit that is `O_TMPFILE`'s own.
const CREATES_A_FILE: u64 = 0x40 | 0x40_0000;

impl Signature {
    /// The positions of the arguments that are paths, or names like them.
    pub fn path_arguments(syscall: &str) -> &'static [usize] {
        let signature = Signature::of(Arch::default().native_abi(), syscall);
        signature.map_or(&[], |signature| &signature.paths)
    }
}

impl Abi {
    /// Writes a call as strace does.
    ///
    /// `pointees` holds, by position, what was read for some of the arguments: a string, a
    /// socket address, a list of strings, or the file behind a descriptor.
    pub fn describe_call(self, syscall: &str, args: [u64; 6], pointees: &[(usize, Text)]) -> Text {
        let types = Signature::of(self, syscall).map_or(&[Type::Hex; 6][..], |it| &it.arguments);
        let show = |(position, &kind): (usize, &Type)| {
            let value = args[position];
            let pointee = pointees.iter().find(|(at, _)| *at == position).map(|(_, text)| text);
            Some(match (kind, pointee) {
                (Type::ModeIfCreating, _) if args[position - 1] & CREATES_A_FILE == 0 => {
                    return None;
                }
                (Type::Folder, _) if int(value) == AT_FDCWD => "AT_FDCWD".to_owned(),
                (Type::Descriptor | Type::ClosedDescriptor | Type::Folder, Some(file)) => {
                    format!("{}<{file}>", int(value))
                }
                (Type::Path | Type::String, Some(text)) => quoted(text),
                (Type::Strings | Type::SocketAddress, Some(text)) => text.to_string(),
                (Type::Detail, _) => {
                    detail(self, syscall, args, position).unwrap_or_else(|| number(value))
                }
                _ => plain(kind, value, self.arch()),
            })
        };
        let shown: Vec<String> = types.iter().enumerate().filter_map(show).collect();
        format!("{syscall}({})", shown.join(", ")).into()
    }
}

/// The upper half of a register is noise where the argument is an `int`.
#[expect(clippy::cast_possible_truncation, reason = "that is its purpose")]
fn int(value: u64) -> i32 {
    value as i32
}

/// An argument that needs nothing but its register.
fn plain(kind: Type, value: u64, arch: Arch) -> String {
    match kind {
        Type::Int | Type::Descriptor | Type::ClosedDescriptor | Type::Folder => {
            int(value).to_string()
        }
        Type::Size => value.cast_signed().to_string(),
        Type::Hex | Type::Detail => number(value),
        Type::Mode | Type::ModeIfCreating => flags::mode(value),
        Type::Flags(set) => set.describe(int(value).cast_unsigned(), arch),
        Type::Signal => flags::signal(int(value)),
        Type::Pointer | Type::Path | Type::String | Type::Strings | Type::SocketAddress => {
            if value == 0 { "NULL".to_owned() } else { format!("{value:#x}") }
        }
    }
}

/// An argument that is part of the call's detail has the name that it has there.
fn detail(abi: Abi, syscall: &str, args: [u64; 6], position: usize) -> Option<String> {
    let fields = Detail::on(abi, syscall)?.fields;
    let first = fields.first().map(|field| args[usize::from(field.arg)] & field.mask)?;
    let field = fields.iter().find(|field| usize::from(field.arg) == position)?;
    let (named, rest) =
        (args[position] & field.mask, args[position] & u64::from(u32::MAX) & !field.mask);
    let name = field.known(first).find(|(known, _)| *known == named)?.1;
    Some(if rest == 0 { name.to_owned() } else { format!("{name}|{rest:#x}") })
}

/// Small numbers, such as descriptors and -1, in decimal; addresses and flags in hex.
fn number(value: u64) -> String {
    let signed = u32::try_from(value).map_or(value.cast_signed(), |int| int.cast_signed().into());
    if (-4096..=65536).contains(&signed) { signed.to_string() } else { format!("{value:#x}") }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shows_only_real_arguments_and_names_them() {
        let show = |name, args| Abi::X86_64.describe_call(name, args, &[]);
        assert_eq!(show("ioctl", [7, 0xae80, 0, 1, 2, 3]), "ioctl(7, KVM_RUN, 0)");
        assert_eq!(
            show("socket", [1, 0x8_0001, 0, 1, 2, 3]),
            "socket(AF_UNIX, SOCK_STREAM|SOCK_CLOEXEC, 0)"
        );
        assert_eq!(show("syscall_999", [1, 2, 3, 4, 5, 6]), "syscall_999(1, 2, 3, 4, 5, 6)");
        let open = |flags| {
            Abi::X86_64.describe_call(
                "openat",
                [0xffff_ff9c, 1, flags, 416, 0, 0],
                &[(1, "/x".into())],
            )
        };
        assert_eq!(open(0), "openat(AT_FDCWD, \"/x\", O_RDONLY)");
        assert_eq!(open(0x8_0042), "openat(AT_FDCWD, \"/x\", O_RDWR|O_CREAT|O_CLOEXEC, 0640)");
        let on_arm = Abi::Aarch64.describe_call("openat", [3, 0, 0x2_4000, 0, 0, 0], &[]);
        assert_eq!(on_arm, "openat(3, NULL, O_RDONLY|O_LARGEFILE|O_DIRECTORY)");
    }

    #[test]
    fn every_call_in_the_table_exists_and_has_the_detail_that_it_claims() {
        let lines = include_str!("signatures.txt").lines().filter(|line| !line.starts_with('#'));
        for (calls, types) in lines.filter_map(|line| line.split_once(':')) {
            for name in calls.split(' ') {
                let exists = |abi: Abi| abi.syscall_number(name).is_some();
                assert!(exists(Abi::X86_64) || exists(Abi::I386), "{name}");
                assert!(!types.contains('*') || Detail::of(name).is_some(), "{name}");
                assert!(Signature::of(Abi::X86_64, name).unwrap().arguments.len() <= 6, "{name}");
            }
        }
    }

    #[test]
    fn an_address_that_is_cut_short_shows_only_its_family() {
        assert_eq!(Pointee::socket_address(&[2, 0, 0, 80, 127]).unwrap(), "{sa_family=AF_INET}");
        assert_eq!(Pointee::socket_address(&[2]), None);
    }
}
