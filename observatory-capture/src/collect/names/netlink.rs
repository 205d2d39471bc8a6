//! Names netlink messages, asking the running kernel for its generic families.

use std::{collections::HashMap, os::fd::AsRawFd, sync::Mutex};

use nix::sys::socket::{
    AddressFamily, MsgFlags, SockFlag, SockProtocol, SockType, recv, send, socket,
};
use observatory_common::kernel::surface::NetlinkMessage;
use observatory_core::model::{Text, names::NetlinkProtocol};

use crate::sync::lock;

/// The name of a row whose bytes were not a whole message.
const MALFORMED: &str = "(malformed)";
/// The kernel gives a family an id in this range.
const FAMILY_IDS: std::ops::RangeInclusive<u16> = 16..=1023;

#[derive(Default)]
pub(crate) struct NetlinkNames {
    /// An id that has no family is asked for again, since a module may yet bring one.
    families: Mutex<HashMap<u16, Text>>,
}

impl NetlinkNames {
    /// `None` if the type has no name.
    pub(crate) fn message_type(
        &self,
        protocol: NetlinkProtocol,
        message: NetlinkMessage,
    ) -> Option<Text> {
        let number = message.message_type();
        if message == NetlinkMessage::MALFORMED {
            return Some(MALFORMED.into());
        }
        if protocol != NetlinkProtocol::GENERIC || !FAMILY_IDS.contains(&number) {
            return protocol.message_type(number).map(Text::from);
        }
        let mut families = lock(&self.families);
        let name = families.get(&number).cloned().or_else(|| ask_for_family(number))?;
        families.insert(number, name.clone());
        Some(name)
    }
}

/// Asking by id, unlike by name, never makes the kernel load a module.
pub(crate) fn ask_for_family(id: u16) -> Option<Text> {
    const CONTROLLER: u16 = 16;
    const REQUEST: u16 = 1;
    const GET_FAMILY: u16 = 3;
    const FAMILY_ID: u16 = 1;
    const FAMILY_NAME: [u8; 2] = 2u16.to_ne_bytes();
    const HEADERS_BYTES: usize = 20;
    // In 16-bit words: netlink's header, generic netlink's, and one attribute with its padding.
    let request = [28, 0, CONTROLLER, REQUEST, 0, 0, 0, 0, GET_FAMILY, 0, 6, FAMILY_ID, id, 0];
    let flags = SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK;
    let kernel =
        socket(AddressFamily::Netlink, SockType::Raw, flags, SockProtocol::NetlinkGeneric).ok()?;
    send(kernel.as_raw_fd(), bytemuck::cast_slice(&request), MsgFlags::empty()).ok()?;
    let mut answer = [0; 64];
    let length = recv(kernel.as_raw_fd(), &mut answer, MsgFlags::empty()).ok()?;
    // The name is the first attribute of an answer that is not an error.
    let (headers, attribute) = answer[..length].split_at_checked(HEADERS_BYTES)?;
    let (header, name) = attribute.split_at_checked(4)?;
    (headers[4..6] == CONTROLLER.to_ne_bytes() && header[2..] == FAMILY_NAME)
        .then(|| Text::from_c_bytes(name))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_kernel_names_its_controller_and_no_unused_id() {
        assert_eq!([ask_for_family(16), ask_for_family(1023)], [Some("nlctrl".into()), None]);
    }
}
