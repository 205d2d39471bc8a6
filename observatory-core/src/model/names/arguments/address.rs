//! Writes a socket address in strace's notation.

use std::net::{Ipv4Addr, Ipv6Addr};

use super::string::quoted;
use crate::model::{
    Text,
    names::{Pointee, detail},
};

const UNIX: u16 = 1;
const INET: u16 = 2;
const INET6: u16 = 10;
const NETLINK: u16 = 16;
const VSOCK: u16 = 40;

impl Pointee {
    /// `None` if the bytes do not even hold a family.
    pub fn socket_address(bytes: &[u8]) -> Option<Text> {
        let family = u16::from_le_bytes(*bytes.first_chunk()?);
        let name = detail::family(family.into());
        let rest = fields(family, bytes).map(|fields| format!(", {fields}")).unwrap_or_default();
        Some(format!("{{sa_family={name}{rest}}}").into())
    }
}

/// `None` for a family whose layout we do not know, and for an address that is cut short.
fn fields(family: u16, bytes: &[u8]) -> Option<String> {
    let word = |at: usize| bytes.get(at..)?.first_chunk::<4>().copied();
    let number = |at| word(at).map(u32::from_le_bytes);
    let port = || Some(u16::from_be_bytes(*bytes.get(2..)?.first_chunk()?));
    Some(match family {
        UNIX => match &bytes[2..] {
            [] => return None,
            [0, name @ ..] => format!("sun_path=@{}", quoted(&Text::from_bytes(name))),
            path => format!("sun_path={}", quoted(&Text::from_c_bytes(path))),
        },
        INET => {
            format!(
                "sin_port=htons({}), sin_addr=inet_addr(\"{}\")",
                port()?,
                Ipv4Addr::from(word(4)?)
            )
        }
        INET6 => format!(
            "sin6_port=htons({}), sin6_flowinfo=htonl({}), inet_pton(AF_INET6, \"{}\", &sin6_addr), sin6_scope_id={}",
            port()?,
            u32::from_be_bytes(word(4)?),
            Ipv6Addr::from(*bytes.get(8..)?.first_chunk::<16>()?),
            number(24)?
        ),
        NETLINK => match number(8)? {
            0 => format!("nl_pid={}, nl_groups=00000000", number(4)?),
            groups => format!("nl_pid={}, nl_groups={groups:#08x}", number(4)?),
        },
        VSOCK => {
            let flags = bytes.get(12)?;
            format!("svm_cid={:#x}, svm_port={:#x}, svm_flags={flags}", number(8)?, number(4)?)
        }
        _ => return None,
    })
}
