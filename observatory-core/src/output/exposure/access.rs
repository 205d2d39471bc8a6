//! What a sandbox may read, write and connect to, in words.

use observatory_support::{
    document::{Align, Cell, Table, Tone},
    phrase::{join, some_of},
};

use crate::analysis::exposure::{Access, Level, Network};

const MOST_PATHS: usize = 8;
const UNEXAMINED: &str = "unknown: it ended before it could be examined, or the recording is old";

/// `None` for a guest that does not itself use the host's files.
pub(super) fn table(access: &Access) -> Option<Table> {
    let network = match access.network? {
        Network::None => "none: seccomp refuses its sockets",
        Network::Loopback => "only a loopback of its own",
        Network::Own => "a network of its own",
        Network::Unknown => "a namespace of its own, whose devices were not seen",
        Network::Host => "the host's",
    };
    let network = match access.ports.as_ref().filter(|_| access.network > Some(Network::None)) {
        None => network.to_owned(),
        Some(ports) if ports.is_empty() => format!("{network}, but Landlock allows no TCP port"),
        Some(ports) => format!("{network}, but of TCP only port {}", some_of(ports, MOST_PATHS)),
    };
    let mut table =
        Table::new([("access", Align::Left), ("to", Align::Left)]).self_evident().indented(2);
    let mut row = |name: &str, cell: Cell| table.row([Cell::new(name), cell]);
    match &access.folders {
        None => row("host's files", Cell::new(UNEXAMINED)),
        Some(folders) => {
            let bound = if access.upper_bound {
                " (or less, if it has Landlock rules that were not seen)"
            } else {
                ""
            };
            for (name, level) in
                [("writes", Level::Write), ("only reads", Level::Read), ("kept from", Level::None)]
            {
                match some_of(
                    folders.iter().filter(|(_, it)| **it == level).map(|(path, _)| path),
                    MOST_PATHS,
                ) {
                    none if none.is_empty() && level == Level::Write => {
                        row(name, Cell::new("nothing of the host's"))
                    }
                    none if none.is_empty() => {}
                    paths => {
                        row(name, Cell::new(paths + if level == Level::None { "" } else { bound }))
                    }
                }
            }
            let those = |is_readable| {
                Vec::from_iter(
                    access
                        .credentials
                        .iter()
                        .filter(|(_, it)| **it == is_readable)
                        .map(|(path, _)| path),
                )
            };
            let parts = [("can read", those(true)), ("cannot read", those(false))];
            let words = parts
                .iter()
                .filter(|(_, all)| !all.is_empty())
                .map(|(verb, all)| format!("{verb} {}", some_of(all, MOST_PATHS)));
            let words = Some(join(words, "; "))
                .filter(|it| !it.is_empty())
                .unwrap_or("none of the usual paths is in its view".into());
            row("credentials", Cell::toned(words, (!parts[0].1.is_empty()).then_some(Tone::Bad)));
        }
    }
    row("network", Cell::new(network));
    Some(table)
}
