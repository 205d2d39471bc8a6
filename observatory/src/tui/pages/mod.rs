//! The pages that cover a view.

mod detail;
mod help;

pub(crate) use detail::detail;
pub(crate) use help::help;

use super::{Output, page::Page, theme};

pub(crate) fn output(output: &Output) -> Page {
    let mut page = Page::new("The command's output");
    output.lines().iter().for_each(|line| page.line(line, theme::PLAIN));
    if output.printed() == 0 {
        page.line("nothing yet", theme::QUIET);
    }
    page
}
