//! Which calls could make this host load a kernel module: measuring must not widen the surface.

use std::{collections::BTreeSet, fs, sync::LazyLock};

use observatory_core::model::Primitive;

use crate::host::{kallsyms, kernel, view};

/// The probes' symbols that the kernel lacks and could load.
static LOADABLE: LazyLock<BTreeSet<&str>> = LazyLock::new(|| {
    // If the list cannot be read, every symbol counts as lacking.
    if kernel::can_load_modules() { lacking(kallsyms::lines()) } else { BTreeSet::new() }
});

/// The symbol list covers what is built in as well as what is loaded, which /sys/module does not.
fn lacking(lines: impl Iterator<Item = String>) -> BTreeSet<&'static str> {
    let mut symbols: BTreeSet<_> = Primitive::symbols().collect();
    for line in lines {
        symbols.remove(kallsyms::name_on(&line));
    }
    symbols
}

/// Whether the probe, made in the host's kernel, could load a module that is not there yet.
pub fn needs_host_module(probe: &str) -> bool {
    let symbol = Primitive::symbol(probe);
    symbol.is_some_and(|symbol| LOADABLE.contains(symbol))
}

/// Whether making a socket of this family, type and protocol in the host's kernel could load a module.
pub(super) fn socket_needs_host_module(socket: [i64; 3]) -> bool {
    static ALIASES: LazyLock<Option<BTreeSet<String>>> = LazyLock::new(|| {
        if !kernel::can_load_modules() {
            return Some(BTreeSet::new());
        }
        let path = view::path(format!("/lib/modules/{}/modules.alias", kernel::release()));
        Some(unloaded_aliases(&fs::read_to_string(path).ok()?, &kernel::loaded_modules().ok()?))
    });
    loads(socket, ALIASES.as_ref())
}

/// The names by which the kernel asks for the sockets of modules that are not loaded.
fn unloaded_aliases(aliases: &str, loaded: &[String]) -> BTreeSet<String> {
    let entries = aliases.lines().filter_map(|line| line.strip_prefix("alias ")?.split_once(' '));
    let sockets = entries.filter(|(alias, _)| alias.starts_with("net-pf-"));
    let unloaded = sockets.filter(|(_, module)| !loaded.iter().any(|it| it == module));
    unloaded.map(|(alias, _)| alias.to_owned()).collect()
}

/// With no list of aliases, only the sockets that every host has are safe.
fn loads(socket: [i64; 3], aliases: Option<&BTreeSet<String>>) -> bool {
    let [family, kind, protocol] = socket.map(|it| i32::try_from(it).unwrap_or(-1));
    let Some(aliases) = aliases else {
        return !matches!(
            (family, kind, protocol),
            (libc::AF_UNIX, ..)
                | (libc::AF_INET, libc::SOCK_STREAM | libc::SOCK_DGRAM, 0)
                | (libc::AF_NETLINK, _, libc::NETLINK_ROUTE)
        );
    };
    const SOCK_PACKET: i32 = 10;
    let family =
        if (family, kind) == (libc::AF_INET, SOCK_PACKET) { libc::AF_PACKET } else { family };
    [String::new(), format!("-proto-{protocol}"), format!("-proto-{protocol}-type-{kind}")]
        .iter()
        .any(|rest| aliases.contains(&format!("net-pf-{family}{rest}")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_socket_loads_the_module_that_has_its_alias() {
        let list = "alias net-pf-17 af_packet\nalias net-pf-38 af_alg\nalias net-pf-2-proto-132 sctp\n\
                    alias net-pf-2-proto-0-type-6 dccp_ipv4\n";
        let aliases = unloaded_aliases(list, &["af_alg".into()]);
        let sockets = [[17, 3, 0], [2, 10, 0], [2, 1, 132], [2, 6, 0], [38, 5, 0], [2, 1, 0]];
        assert_eq!(
            sockets.map(|it| loads(it, Some(&aliases))),
            [true, true, true, true, false, false]
        );
        assert_eq!(sockets.map(|it| loads(it, None)), [true, true, true, true, true, false]);
    }

    #[test]
    fn built_in_and_loaded_code_is_not_lacking() {
        let list = ["0 t packet_create", "0 t tun_chr_open\t[tun]", "0 t __pfx_alg_create"];
        let lacking = lacking(list.map(String::from).into_iter());
        assert!(!lacking.contains("packet_create") && !lacking.contains("tun_chr_open"));
        assert!(lacking.contains("alg_create"));
    }
}
