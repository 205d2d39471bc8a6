//! Which probes could make this host load a kernel module: measuring must not widen the surface.

use std::{collections::BTreeSet, sync::LazyLock};

use observatory_core::model::Primitive;

use crate::host::{kallsyms, kernel};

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
