//! Names for netlink's protocols and the types of its messages.

use super::{Table, constants::NETLINK_PROTOCOLS, lookup};

const ROUTE: u32 = 0;
const SOCK_DIAG: u32 = 4;
const XFRM: u32 = 6;
const AUDIT: u32 = 9;
const NETFILTER: u32 = 12;

/// The same in every protocol.
const CONTROL: Table = table! { NLMSG_NOOP=1 NLMSG_ERROR=2 NLMSG_DONE=3 NLMSG_OVERRUN=4 };

/// Each object has four types from this number on, in the order of [`ROUTE_VERBS`].
const ROUTE_OBJECTS: Table = table! {
    LINK=16 ADDR=20 ROUTE=24 NEIGH=28 RULE=32 QDISC=36 TCLASS=40 TFILTER=44 ACTION=48 PREFIX=52
    MULTICAST=56 ANYCAST=60 NEIGHTBL=64 NDUSEROPT=68 ADDRLABEL=72 DCB=76 NETCONF=80 MDB=84 NSID=88
    STATS=92 CACHEREPORT=96 CHAIN=100 NEXTHOP=104 LINKPROP=108 VLAN=112 NEXTHOPBUCKET=116 TUNNEL=120
};
const ROUTE_VERBS: [&str; 4] = ["NEW", "DEL", "GET", "SET"];

const DIAGNOSTICS: Table = table! { TCPDIAG_GETSOCK=18 SOCK_DIAG_BY_FAMILY=20 SOCK_DESTROY=21 };

const TRANSFORMS: Table = table! {
    XFRM_MSG_NEWSA=16 XFRM_MSG_DELSA=17 XFRM_MSG_GETSA=18 XFRM_MSG_NEWPOLICY=19 XFRM_MSG_DELPOLICY=20
    XFRM_MSG_GETPOLICY=21 XFRM_MSG_ALLOCSPI=22 XFRM_MSG_ACQUIRE=23 XFRM_MSG_EXPIRE=24
    XFRM_MSG_UPDPOLICY=25 XFRM_MSG_UPDSA=26 XFRM_MSG_POLEXPIRE=27 XFRM_MSG_FLUSHSA=28
    XFRM_MSG_FLUSHPOLICY=29 XFRM_MSG_NEWAE=30 XFRM_MSG_GETAE=31 XFRM_MSG_MIGRATE=33
};

const AUDITING: Table = table! {
    AUDIT_GET=1000 AUDIT_SET=1001 AUDIT_USER=1005 AUDIT_ADD_RULE=1011 AUDIT_DEL_RULE=1012
    AUDIT_LIST_RULES=1013 AUDIT_SET_FEATURE=1018 AUDIT_GET_FEATURE=1019
};

/// The upper byte is the subsystem: 1 is connection tracking, 6 ipset and 10 nf_tables.
const FILTERING: Table = table! {
    NFNL_MSG_BATCH_BEGIN=16 NFNL_MSG_BATCH_END=17
    IPCTNL_MSG_CT_NEW=0x100 IPCTNL_MSG_CT_GET=0x101 IPCTNL_MSG_CT_DELETE=0x102
    NFQNL_MSG_VERDICT=0x301 NFQNL_MSG_CONFIG=0x302 NFULNL_MSG_CONFIG=0x401
    IPSET_CMD_PROTOCOL=0x601 IPSET_CMD_CREATE=0x602 IPSET_CMD_DESTROY=0x603 IPSET_CMD_FLUSH=0x604
    IPSET_CMD_RENAME=0x605 IPSET_CMD_SWAP=0x606 IPSET_CMD_LIST=0x607 IPSET_CMD_SAVE=0x608
    IPSET_CMD_ADD=0x609 IPSET_CMD_DEL=0x60a IPSET_CMD_TEST=0x60b
    NFT_MSG_NEWTABLE=0xa00 NFT_MSG_GETTABLE=0xa01 NFT_MSG_DELTABLE=0xa02 NFT_MSG_NEWCHAIN=0xa03
    NFT_MSG_GETCHAIN=0xa04 NFT_MSG_DELCHAIN=0xa05 NFT_MSG_NEWRULE=0xa06 NFT_MSG_GETRULE=0xa07
    NFT_MSG_DELRULE=0xa08 NFT_MSG_NEWSET=0xa09 NFT_MSG_GETSET=0xa0a NFT_MSG_DELSET=0xa0b
    NFT_MSG_NEWSETELEM=0xa0c NFT_MSG_GETSETELEM=0xa0d NFT_MSG_DELSETELEM=0xa0e NFT_MSG_NEWGEN=0xa0f
    NFT_MSG_GETGEN=0xa10 NFT_MSG_TRACE=0xa11 NFT_MSG_NEWOBJ=0xa12 NFT_MSG_GETOBJ=0xa13
    NFT_MSG_DELOBJ=0xa14 NFT_MSG_GETOBJ_RESET=0xa15 NFT_MSG_NEWFLOWTABLE=0xa16
    NFT_MSG_GETFLOWTABLE=0xa17 NFT_MSG_DELFLOWTABLE=0xa18 NFT_MSG_GETRULE_RESET=0xa19
    NFT_MSG_DESTROYTABLE=0xa1a NFT_MSG_DESTROYCHAIN=0xa1b NFT_MSG_DESTROYRULE=0xa1c
    NFT_MSG_DESTROYSET=0xa1d NFT_MSG_DESTROYSETELEM=0xa1e NFT_MSG_DESTROYOBJ=0xa1f
    NFT_MSG_DESTROYFLOWTABLE=0xa20 NFT_MSG_GETSETELEM_RESET=0xa21 NFNL_MSG_COMPAT_GET=0xb00
};

/// The protocol of a netlink socket.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NetlinkProtocol(pub u32);

impl NetlinkProtocol {
    /// Its message types are the ids of families, which each running kernel hands out anew.
    pub const GENERIC: Self = Self(16);

    /// `NETLINK_ROUTE`, or its number in hex.
    pub fn name(self) -> String {
        let Self(number) = self;
        lookup(NETLINK_PROTOCOLS, number.into())
            .map_or_else(|| format!("{number:#x}"), str::to_owned)
    }

    /// As in `RTM_GETLINK`. `None` for a type that has no fixed name.
    pub fn message_type(self, number: u16) -> Option<String> {
        let number = u64::from(number);
        let table = match self.0 {
            _ if number < 16 => CONTROL,
            ROUTE => {
                let verb = ROUTE_VERBS[usize::try_from(number % 4).ok()?];
                return Some(format!("RTM_{verb}{}", lookup(ROUTE_OBJECTS, number & !3)?));
            }
            SOCK_DIAG => DIAGNOSTICS,
            XFRM => TRANSFORMS,
            AUDIT => AUDITING,
            NETFILTER => FILTERING,
            _ => return None,
        };
        lookup(table, number).map(str::to_owned)
    }
}
