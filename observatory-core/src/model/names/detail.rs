//! The table of details: for each syscall, the arguments that pick the kernel code, and their names.
//!
//! The kernel programs, the decoder, the ceiling and the exporters are all driven by [`of`].

use observatory_common::kernel::{DetailField, DetailSpec};

use super::{Table, constants::*, generated::ioctls, lookup};
use crate::model::{Abi, Multiplexer, Text};

/// An `int` argument: the upper half of its register is noise.
const INT: u64 = 0xffff_ffff;
const NAMESPACES: u64 = 0x7e02_0000;
const NEW_TIME: u64 = 0x80;
const THREAD: u64 = 0x1_0000;
const PROT_EXEC: u64 = 0x4;
const FUTEX_OPTIONS: u64 = 0x180;

/// A row's detail has a part for each field, and a part may have several flags. Files store these.
pub(crate) const BETWEEN_PARTS: &str = "/";
pub(crate) const BETWEEN_FLAGS: &str = "|";

/// For each field of a row's detail, the name of its value or the names of its flags.
pub(crate) fn parts(detail: &str) -> impl Iterator<Item = impl Iterator<Item = &str>> {
    detail.split_terminator(BETWEEN_PARTS).map(|part| part.split(BETWEEN_FLAGS))
}

/// How the values of a field are named. A value with no name is shown in hex.
#[derive(Clone, Copy)]
enum Names {
    Values(&'static [Table]),
    /// Joined with `|`. No flag at all means no detail.
    Flags(Table),
    /// The table depends on the value of the first field.
    ByFirst(fn(u64) -> &'static [Table]),
}

/// One part of a detail: `args[arg] & mask`.
#[derive(Clone, Copy)]
pub(crate) struct Field {
    pub arg: u8,
    pub mask: u64,
    /// The bits that it takes in the kernel's key. A larger value reads as all ones.
    bits: u8,
    /// Left out of the name when it is an unnamed 0, as a socket's default protocol is.
    optional: bool,
    names: Names,
}

/// The arguments of one syscall that pick the kernel code, such as the command of `ioctl`.
pub struct Detail {
    pub(crate) fields: &'static [Field],
    /// The first argument points at the value. Seccomp cannot test such a detail.
    pub indirect: bool,
}

const fn field(arg: u8, mask: u64, names: Names) -> Field {
    Field { arg, mask, bits: 32, optional: false, names }
}

impl Detail {
    /// The detail of the call with this name.
    pub fn of(syscall: &str) -> Option<&'static Detail> {
        use Names::{ByFirst, Flags, Values};
        macro_rules! detail {
            ($($field:expr),+) => { const { &Detail { fields: &[$($field),+], indirect: false } } };
        }
        macro_rules! command {
            ($arg:literal, $table:expr) => {
                detail!(field($arg, INT, Values(&[$table])))
            };
        }
        Some(match syscall {
            "ioctl" => detail!(field(1, INT, Values(&[ioctls::COMMANDS, ioctls::ARM_COMMANDS]))),
            "socket" | "socketpair" => detail!(
                Field { bits: 28, ..field(0, INT, Values(&[FAMILIES])) },
                Field { bits: 4, ..field(1, 0xf, Values(&[SOCKET_TYPES])) },
                Field { optional: true, ..field(2, INT, ByFirst(protocols)) }
            ),
            "setsockopt" | "getsockopt" => {
                detail!(
                    field(1, INT, Values(&[SOCKET_LEVELS])),
                    field(2, INT, ByFirst(socket_options))
                )
            }
            "clone" => detail!(field(0, NAMESPACES | THREAD, Flags(CLONE_FLAGS))),
            "clone3" => {
                const {
                    &Detail {
                        fields: &[field(0, NAMESPACES | NEW_TIME | THREAD, Flags(CLONE_FLAGS))],
                        indirect: true,
                    }
                }
            }
            "unshare" => detail!(field(0, INT, Flags(CLONE_FLAGS))),
            "setns" => detail!(field(1, INT, Flags(CLONE_FLAGS))),
            "mmap" | "mmap2" | "mprotect" | "pkey_mprotect" => {
                detail!(field(2, PROT_EXEC, Flags(EXECUTABLE)))
            }
            "futex" | "futex_time64" => {
                detail!(field(1, INT & !FUTEX_OPTIONS, Values(&[FUTEX_OPERATIONS])))
            }
            "prctl" => command!(0, PRCTL_OPTIONS),
            "arch_prctl" => command!(0, ARCH_PRCTL_OPTIONS),
            "fcntl" | "fcntl64" => command!(1, FCNTL_COMMANDS),
            "madvise" => command!(2, ADVICE),
            "bpf" => command!(0, BPF_COMMANDS),
            "seccomp" => command!(0, SECCOMP_OPERATIONS),
            "ptrace" => command!(0, PTRACE_REQUESTS),
            "keyctl" => command!(0, KEYCTL_OPERATIONS),
            "io_uring_register" => detail!(field(1, INT >> 1, Values(&[IO_URING_REGISTRATIONS]))),
            "socketcall" => command!(0, SOCKET_CALLS),
            "ipc" => detail!(field(0, 0xffff, Values(&[IPC_CALLS]))),
            _ => return None,
        })
    }

    /// The detail of a row, from the masked value of each field.
    pub fn name(&self, values: &[u64]) -> Option<Text> {
        let first = *values.first()?;
        let shown = |&(field, &value): &(&Field, &u64)| {
            value != 0
                || !(field.is_flags()
                    || field.optional && field.known(first).all(|(known, _)| known != 0))
        };
        let parts: Vec<String> = self
            .fields
            .iter()
            .zip(values)
            .filter(shown)
            .map(|(field, &value)| field.name(value, first))
            .collect();
        (!parts.is_empty()).then(|| parts.join(BETWEEN_PARTS).into())
    }

    /// The inverse of [`name`](Self::name): the masked value of each field.
    pub fn values(&self, detail: Option<&str>) -> Option<Vec<u64>> {
        let mut parts = detail.into_iter().flat_map(|detail| detail.split(BETWEEN_PARTS));
        let mut values = Vec::new();
        for field in self.fields {
            values.push(match parts.next() {
                Some(part) => field.value(part, values.first().copied().unwrap_or(0))?,
                None if field.optional || field.is_flags() => 0,
                None => return None,
            });
        }
        parts.next().is_none().then_some(values)
    }

    /// What the kernel programs need in order to pack this detail into one word.
    pub fn spec(&self) -> DetailSpec {
        let mut spec = DetailSpec { indirect: self.indirect.into(), ..DetailSpec::NONE };
        let mut shift = 0;
        for (field, slot) in self.fields.iter().zip(&mut spec.fields) {
            let limit = u32::MAX >> (32 - field.bits);
            let mask = u32::try_from(field.mask).expect("every mask in the table has 32 bits");
            *slot = DetailField { mask, limit, arg: field.arg.into(), shift };
            shift += u16::from(field.bits);
        }
        spec
    }

    /// The name of a detail that the kernel programs packed.
    pub fn unpack(&self, packed: u64) -> Option<Text> {
        self.name(&self.split(packed))
    }

    /// The value of each field, from the word that the kernel programs packed.
    pub fn split(&self, packed: u64) -> Vec<u64> {
        let fields = self.spec().fields.into_iter().take(self.fields.len());
        fields.map(|field| (packed >> field.shift) & u64::from(field.limit)).collect()
    }

    /// Whether these values are all ones that have names. Flags always have.
    pub fn has_name(&self, values: &[u64]) -> bool {
        self.fields.iter().zip(values).all(|(field, &value)| {
            field.is_flags()
                || field.optional && value == 0
                || field.known(values[0]).any(|(known, _)| known == value)
        })
    }

    /// The named values of the argument that follows these. Empty if it is no part of the detail.
    pub fn choices(&self, earlier: &[u64]) -> Vec<(u64, &'static str)> {
        let first = earlier.get(usize::from(self.fields[0].arg)).copied().unwrap_or(0);
        let fields = self.fields.iter().filter(|field| usize::from(field.arg) == earlier.len());
        fields.flat_map(|field| field.known(first)).collect()
    }

    /// As [`of`], for one ABI.
    pub fn on(abi: Abi, syscall: &str) -> Option<&'static Detail> {
        Detail::of(syscall).filter(|_| !abi.facts().indirect_calls.contains(&syscall))
    }
}

/// The calls that a multiplexer stands for, each with the name of its operation.
pub(crate) fn multiplexed(
    multiplexer: &Multiplexer,
) -> impl Iterator<Item = (String, &'static str)> {
    let operations = Detail::of(multiplexer.name).into_iter().flat_map(|it| it.fields[0].known(0));
    operations.map(|(_, name)| (name.trim_start_matches(multiplexer.prefix).to_lowercase(), name))
}

/// As [`on`], but only if the detail is in registers, where a seccomp filter can test it.
pub(crate) fn testable(abi: Abi, syscall: &str) -> Option<&'static Detail> {
    Detail::on(abi, syscall).filter(|detail| !detail.indirect)
}

fn protocols(family: u64) -> &'static [Table] {
    match lookup(FAMILIES, family) {
        Some("AF_INET" | "AF_INET6") => &[IP_PROTOCOLS],
        Some("AF_NETLINK") => &[NETLINK_PROTOCOLS],
        _ => &[],
    }
}

fn socket_options(level: u64) -> &'static [Table] {
    match lookup(SOCKET_LEVELS, level) {
        Some("SOL_SOCKET") => &[SOCKET_OPTIONS],
        Some("SOL_IP") => &[IP_OPTIONS],
        Some("SOL_IPV6") => &[IPV6_OPTIONS],
        Some("SOL_TCP") => &[TCP_OPTIONS],
        Some("SOL_PACKET") => &[PACKET_OPTIONS],
        Some("SOL_NETLINK") => &[NETLINK_OPTIONS],
        _ => &[],
    }
}

impl Field {
    /// The values that have names, where the detail's first field is `first`.
    pub(crate) fn known(&self, first: u64) -> impl Iterator<Item = (u64, &'static str)> {
        let tables = match self.names {
            Names::Values(tables) => tables.to_vec(),
            Names::Flags(table) => vec![table],
            Names::ByFirst(choose) => choose(first).to_vec(),
        };
        tables.into_iter().flatten().copied()
    }

    /// Whether the value is a set of flags rather than one of a list.
    pub(crate) fn is_flags(&self) -> bool {
        matches!(self.names, Names::Flags(_))
    }

    /// The name of a masked value, where the detail's first field is `first`.
    pub(crate) fn name(&self, value: u64, first: u64) -> String {
        let Names::Flags(table) = self.names else {
            let known = self.known(first).find(|(known, _)| *known == value);
            return known.map_or_else(|| format!("{value:#x}"), |(_, name)| name.to_owned());
        };
        let set = table.iter().filter(|(flag, _)| value & flag != 0);
        let rest = set.clone().fold(value, |rest, (flag, _)| rest & !flag);
        let mut parts: Vec<String> = set.map(|(_, name)| (*name).to_owned()).collect();
        if rest != 0 || value == 0 {
            parts.push(format!("{rest:#x}"));
        }
        parts.join(BETWEEN_FLAGS)
    }

    pub(crate) fn value(&self, name: &str, first: u64) -> Option<u64> {
        name.split(BETWEEN_FLAGS).try_fold(0, |value, part| {
            let known = self.known(first).find(|(_, known)| *known == part).map(|(value, _)| value);
            Some(value | known.or_else(|| u64::from_str_radix(part.strip_prefix("0x")?, 16).ok())?)
        })
    }
}

/// The name of an address family, or its number in hex.
pub(crate) fn family(value: u64) -> Text {
    lookup(FAMILIES, value).map_or_else(|| format!("{value:#x}").into(), Text::from)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn details_are_named_from_registers_and_read_back() {
        let cases: [(&str, [u64; 3], Option<&str>); 9] = [
            ("ioctl", [3, 0xdead_0000_ae80, 0], Some("KVM_RUN")),
            ("ioctl", [3, 0x1234_5678, 0], Some("0x12345678")),
            ("socket", [16, 0x8_0003, 12], Some("AF_NETLINK/SOCK_RAW/NETLINK_NETFILTER")),
            ("socket", [16, 3, 0], Some("AF_NETLINK/SOCK_RAW/NETLINK_ROUTE")),
            ("socket", [1, 1, 0], Some("AF_UNIX/SOCK_STREAM")),
            ("setsockopt", [3, 6, 1], Some("SOL_TCP/TCP_NODELAY")),
            ("unshare", [0x1002_0001, 0, 0], Some("CLONE_NEWUSER|CLONE_NEWNS|0x1")),
            ("futex", [0, 0x189, 0], Some("FUTEX_WAIT_BITSET")),
            ("mmap", [0, 4096, 3], None),
        ];
        for (syscall, [a, b, c], expected) in cases {
            let (detail, args) = (Detail::of(syscall).unwrap(), [a, b, c]);
            assert_eq!(detail.unpack(detail.spec().pack(args)).as_deref(), expected);
            let masked =
                detail.fields.iter().map(|field| args[usize::from(field.arg)] & field.mask);
            assert_eq!(detail.values(expected), Some(masked.collect()));
        }
    }

    #[test]
    fn a_family_too_large_for_its_field_does_not_pass_as_a_real_one() {
        let socket = Detail::of("socket").unwrap();
        assert_eq!(
            socket.unpack(socket.spec().pack([0x1000_0002, 1, 0])).unwrap(),
            "0xfffffff/SOCK_STREAM"
        );
    }
}
