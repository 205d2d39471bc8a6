//! Which probes could make this host load a kernel module: measuring must not widen the surface.

use std::{
    collections::BTreeSet,
    fs::{self, File},
    io::{BufRead, BufReader},
    path::Path,
    sync::LazyLock,
};

use observatory_core::analysis::primitive::signature;

/// The probes' symbols that the kernel lacks and could load.
static LOADABLE: LazyLock<BTreeSet<&str>> = LazyLock::new(|| {
    let locked = fs::read("/proc/sys/kernel/modules_disabled").is_ok_and(|flag| flag == b"1\n");
    if locked || !Path::new("/proc/modules").exists() {
        return BTreeSet::new();
    }
    // Without the list, every one is taken as lacking.
    let list = File::open("/proc/kallsyms").map(BufReader::new);
    lacking(list.into_iter().flat_map(|list| list.lines().map_while(Result::ok)))
});

/// The symbol list covers what is built in as well as what is loaded, which /sys/module does not.
fn lacking(kallsyms: impl Iterator<Item = String>) -> BTreeSet<&'static str> {
    let mut symbols: BTreeSet<_> = signature::symbols().collect();
    for line in kallsyms {
        symbols.remove(line.split([' ', '\t']).nth(2).unwrap_or_default());
    }
    symbols
}

/// Whether the probe, made in the host's kernel, could load a module that is not there yet.
pub fn needs_host_module(probe: &str) -> bool {
    let symbol = signature::of(probe).and_then(|signature| signature.symbol.as_deref());
    symbol.is_some_and(|symbol| LOADABLE.contains(symbol))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn built_in_and_loaded_code_is_not_lacking() {
        let list = ["0 t packet_create", "0 t tun_chr_open\t[tun]", "0 t __pfx_alg_create"];
        let lacking = lacking(list.map(String::from).into_iter());
        assert!(!lacking.contains("packet_create") && !lacking.contains("tun_chr_open"));
        assert!(lacking.contains("alg_create"));
    }
}
