//! The keys, and where each common question is answered.

use crate::tui::page::Page;

const KEYS: &[(&str, &str)] = &[
    ("1 to 8", "switch view"),
    ("↑ ↓ j k", "move; also the wheel, PgUp, PgDn, g (first) and G (last)"),
    ("Enter Esc", "open the selected row; go back, or clear the filter"),
    ("/", "filter: every word must match, and !word must not"),
    ("s S", "sort by the next column; reverse the order"),
    ("p", "phase: all, setup, workload, teardown"),
    ("m M", "set a mark, after which new items stand out; remove it"),
    ("n", "list only what is new"),
    ("a", "show the runtime's rows that views 4, 6 and 7 fold away"),
    ("Space", "pause the screen; counting and recording go on"),
    ("t", "the selected row's live events, with kernel stacks"),
    ("r o", "start or stop recording; show the command's output"),
    ("← → Home End", "seek in a replay; + and - change its speed"),
    ("Tab z", "next run, when there are several; show it alone"),
    ("q Ctrl-L", "quit; redraw"),
];

const QUESTIONS: &[(&str, &str)] = &[
    ("1, or 2 n", "What does the guest's work reach, apart from start-up?"),
    ("2 Enter", "Which threads do it, and what would their filter allow?"),
    ("4", "Which syscalls are allowed, but never used?"),
    ("5", "This works in the guest: does it reach my kernel?"),
    ("7", "Which call killed my VMM?"),
    ("3 t", "Which kernel path led to this hook?"),
    ("8", "Was anything missed?"),
];

const COMMANDS: &[(&str, &str)] = &[
    ("An upgrade", "observatory diff OLD.obs NEW.obs --tui"),
    ("A CI gate", "observatory check NEW.obs --baseline FILE"),
    ("A profile", "observatory export FILE --to oci-seccomp"),
];

pub(crate) fn help() -> Page {
    let mut page = Page::new("Help");
    for (heading, fields) in
        [("Keys", KEYS), ("Where to look", QUESTIONS), ("With a recording", COMMANDS)]
    {
        page.heading(heading);
        fields.iter().for_each(|(label, text)| page.field(label, text));
    }
    page
}
