//! The study's report, for people.

mod axes;
mod summary;

use observatory_support::document::{Block, Cell, Document, Section, Table};

use super::Study;

const TITLE: &str = "Sandbox study";

/// Only the summary and the matrix.
pub(crate) fn summary(study: &Study) -> Document {
    Document::of_sections(TITLE, [summary::in_short(study), summary::matrix_alone(study)])
}

pub(crate) fn document(study: &Study) -> Document {
    let sections = [
        summary::in_short(study),
        summary::matrix(study),
        summary::findings(study),
        summary::scope(study),
        axes::surface(study),
        axes::leakage(study),
        axes::hardening(study),
        axes::advisories(study),
        axes::fuzzing(study),
        summary::orders(study),
        summary::causes(study),
        summary::reasons(study),
        terms(),
    ];
    Document::of_sections(TITLE, sections)
}

fn terms() -> Section {
    const TERMS: [(&str, &str); 12] = [
        (
            "engine",
            "The program that makes the sandbox, such as runc. It is also called the runtime.",
        ),
        ("guest", "The untrusted code inside the sandbox."),
        (
            "sentry",
            "gVisor's own kernel, which runs as a process of the host and answers the guest's calls. Its gofer opens files for it.",
        ),
        ("VMM", "The process of the host that runs a microVM."),
        (
            "takeover",
            "The guest gains control of a sentry or a VMM. It then has whatever that process may do.",
        ),
        ("escape", "The guest gains control outside its sandbox."),
        ("role", "A kind of thread in a sandbox, such as guest, sentry or vcpu."),
        ("ceiling", "How many syscalls a role's seccomp filters allow."),
        (
            "sweep",
            "A fixed list that tries every syscall and named command. It shows how much hostile code can reach.",
        ),
        ("light", "A small built-in workload that uses files and memory."),
        (
            "primitive",
            "A kernel interface that escapes have been built on. A probe tries each, as root in an empty sandbox with the same settings. It is direct if the guest's own call ran in the host's kernel, and relayed if the runtime made such a call for it.",
        ),
        (
            "advisory",
            "A published fault of the engine. It is open if the version that ran has no fix for it.",
        ),
    ];
    let rows = TERMS.map(|(term, meaning)| vec![Cell::new(term), Cell::new(meaning)]);
    Section { title: "Terms", blocks: vec![Block::Prose(Table::of(["term", "meaning"], rows))] }
}
