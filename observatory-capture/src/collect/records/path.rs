//! Turns the paths that the kernel programs read into text.

use observatory_common::kernel::PathPieces;
use observatory_core::model::Text;

/// It starts with `…` if it was too long. `None` if there was no file.
pub(super) fn of_pieces(path: &PathPieces) -> Option<String> {
    let bytes =
        path.bytes.get(..path.length as usize).filter(|it| !it.is_empty() || path.is_cut == 0)?;
    let names =
        bytes.split_inclusive(|&byte| byte == 0).rev().map(|it| Text::from_c_bytes(it).to_string());
    Some(format!("{}/{}", if path.is_cut == 0 { "" } else { "…" }, Vec::from_iter(names).join("/")))
}

/// The path from the root, without `.` or spare slashes. `..` stays, since it may follow a link.
pub(super) fn absolute(base: &str, path: &str) -> String {
    let base = if path.starts_with('/') { "" } else { base };
    let (dots, base) = base.strip_prefix('…').map_or(("", base), |rest| ("…", rest));
    let mut names = Vec::from_iter(
        base.split('/').chain(path.split('/')).filter(|it| !matches!(*it, "" | ".")),
    );
    // Process ids differ from run to run, and would make every denial a new one.
    if let ["proc", pid, ..] = &mut names[..]
        && pid.bytes().all(|it| it.is_ascii_digit())
    {
        *pid = "N";
    }
    format!("{dots}/{}", names.join("/"))
}
