//! The `netlink` surface. Messages are read from the kernel's own copy, at the LSM hook that every
//! one passes. So a guest cannot swap one afterwards, and it does not matter which call sent it.

use aya_ebpf::{macros::fexit, programs::FExitContext};
use observatory_common::kernel::{
    Context, Event, Field, Key, Shared, SurfaceCode, surface::NetlinkMessage,
};

use crate::{
    intern,
    kernel::{Address, Call},
    shared::{self, Step, repeat, unknown_zero},
    surface,
};

const ROUTE: u32 = 0;
const GENERIC: u32 = 16;
const RTM_NEWLINK: u16 = 16;
const RTM_NEWQDISC: u16 = 36;
const RTM_NEWTFILTER: u16 = 44;
const HEADER_BYTES: u64 = 16;
/// The structures between a message's header and its attributes.
const LINK_BYTES: u64 = 16;
const TRAFFIC_CONTROL_BYTES: u64 = 20;
const IFLA_LINKINFO: u32 = 18;
/// `IFLA_INFO_KIND` and `TCA_KIND`.
const KIND: u32 = 1;
const ATTRIBUTE_HEADER_BYTES: u64 = 4;
const ATTRIBUTE_TYPE: u16 = 0x3fff;
/// The most that `bpf_loop` allows: enough for 128 MiB of the shortest messages.
const MAX_MESSAGES: u32 = 1 << 23;
/// A message with more attributes than this is counted without its kind.
const MAX_ATTRIBUTES: u32 = 256;

#[fexit]
pub fn security_netlink_send(context: FExitContext) -> i32 {
    let call = Call(&context);
    if let Some((_, context)) = surface::watched_by_fexit(SurfaceCode::NETLINK) {
        netlink_sent(context.0, call.argument(0), call.argument(1), call.verdict());
    }
    0
}

/// Counts each message in a `struct sk_buff` that a `struct sock` sends.
///
/// It is exported so that the verifier checks it once, and with nothing known about its arguments.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn netlink_sent(context: u64, socket: u64, buffer: u64, verdict: i64) -> u32 {
    let protocol: u16 = Address(socket).get(Field::SocketProtocol);
    let event = Event::new(SurfaceCode::NETLINK, protocol.into()).returned(verdict);
    let next = Address(buffer).follow(Field::BufferData);
    let end = next.plus(Address(buffer).get::<u32>(Field::BufferLength).into());
    repeat(
        MAX_MESSAGES,
        &mut Messages { key: Key { context: Context(context), event, detail: 0 }, next, end },
    );
    0
}

struct Messages {
    key: Key,
    next: Address,
    end: Address,
}

impl Step for Messages {
    #[inline(always)]
    fn step(&mut self, _: u32) -> bool {
        let Some(shared) = shared::always().filter(|_| self.next.0 < self.end.0) else {
            return false;
        };
        let (start, length) = (self.next, u64::from(self.next.read::<u32>()));
        let is_whole = length >= HEADER_BYTES && length <= self.end.0 - start.0;
        let message = if is_whole {
            describe(shared, &self.key, start, length)
        } else {
            Some(NetlinkMessage::MALFORMED)
        };
        self.key = self.key.with_detail(message.map(|message| message.0));
        surface::record(shared, &self.key);
        self.next = start.plus(aligned(length));
        is_whole
    }
}

#[inline(always)]
fn aligned(length: u64) -> u64 {
    (length + 3) & !3
}

/// `None` if there was no room to keep the kind that it names.
#[inline(always)]
fn describe(shared: &Shared, key: &Key, start: Address, length: u64) -> Option<NetlinkMessage> {
    let (message_type, body, end) =
        (start.plus(4).read(), start.0 + HEADER_BYTES, start.0 + length);
    let (mut command, mut kind) = (0, 0);
    match (key.event.number(), message_type) {
        (GENERIC, _) if length > HEADER_BYTES => command = Address(body).read(),
        (ROUTE, RTM_NEWQDISC | RTM_NEWTFILTER) => {
            kind = netlink_attribute(body + TRAFFIC_CONTROL_BYTES, end, KIND);
        }
        (ROUTE, RTM_NEWLINK) => {
            // With no such attribute, this reads address 0 and finds an empty range.
            let info = netlink_attribute(body + LINK_BYTES, end, IFLA_LINKINFO);
            let end = info + u64::from(Address(info).read::<u16>());
            kind = netlink_attribute(info + ATTRIBUTE_HEADER_BYTES, end, KIND);
        }
        _ => {}
    }
    if kind != 0 {
        let length = u64::from(Address(kind).read::<u16>()) - ATTRIBUTE_HEADER_BYTES;
        let text = Address(kind + ATTRIBUTE_HEADER_BYTES);
        kind = intern::kernel_string(shared, key.context.sandbox(), text, length)?.into();
    }
    Some(NetlinkMessage::new(message_type, command, kind))
}

/// The address of the attribute of this type that the kernel heeds, which is the last; or 0.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn netlink_attribute(start: u64, end: u64, wanted: u32) -> u64 {
    let Some(shared) = shared::always() else { return 0 };
    let mut search = Attributes { next: start, end, found: unknown_zero(shared).into(), wanted };
    repeat(MAX_ATTRIBUTES, &mut search);
    let has_seen_all = search.next + ATTRIBUTE_HEADER_BYTES > end;
    if has_seen_all { search.found } else { 0 }
}

struct Attributes {
    next: u64,
    end: u64,
    found: u64,
    wanted: u32,
}

impl Step for Attributes {
    #[inline(always)]
    fn step(&mut self, _: u32) -> bool {
        let header: u32 = Address(self.next).read();
        let (length, its_type) = (u64::from(header as u16), (header >> 16) as u16 & ATTRIBUTE_TYPE);
        if length < ATTRIBUTE_HEADER_BYTES || self.next + length > self.end {
            self.next = self.end;
            return false;
        }
        if u32::from(its_type) == self.wanted {
            self.found = self.next;
        }
        self.next += aligned(length);
        true
    }
}
