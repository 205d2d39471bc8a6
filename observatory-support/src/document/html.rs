//! Renders a document as one HTML page. Only the style sheet goes in unescaped.

use maud::{DOCTYPE, Markup, PreEscaped, html};

use crate::{
    document::{Block, Cell, Chart, Document, NOT_MEASURED, Section, Table},
    phrase::join,
};

/// The Content-Security-Policy: a second defence, in case any text is ever left unescaped.
const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; img-src data:";

impl Document {
    /// One file, with no script and nothing to fetch.
    pub fn html(&self) -> String {
        page(self.title.unwrap_or("observatory"), &self.blocks)
    }
}

fn anchor(section: &Section) -> String {
    section.title.to_lowercase().replace(", ", "-").replace(' ', "-")
}

fn page(title: &str, blocks: &[Block]) -> String {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="Content-Security-Policy" content=(POLICY);
                // Without it a browser asks the server for an icon.
                link rel="icon" href="data:,";
                title { (title) }
                style { (PreEscaped(include_str!("style.css"))) }
            }
            body {
                header {
                    h1 { (title) }
                    nav { @for each in blocks { @if let Block::Section(section) = each {
                        a href={ "#" (anchor(section)) } { (section.title) }
                    } } }
                }
                main { @for each in blocks { (block(each)) } }
                footer { "Made by observatory " (env!("CARGO_PKG_VERSION")) "." }
            }
        }
    };
    page.into_string()
}

fn block(it: &Block) -> Markup {
    match it {
        _ if it.is_empty() => html! {},
        Block::Break => html! {},
        Block::Section(section) => html! { section id=(anchor(section)) {
            h2 { (section.title) }
            @for each in &section.blocks { (block(each)) }
        } },
        Block::Lead(text) => html! { p.lead { (with_links(text)) } },
        Block::Heading(text) => html! { h3 { (with_links(text)) } },
        Block::Paragraph(text) | Block::Remark(text) => html! { p { (with_links(text)) } },
        Block::Facts(facts) => html! { p { (facts.join(" · ")) } },
        Block::Lines(lines) => html! { ul { @for line in lines { li { (line) } } } },
        Block::Next(advice) => html! { p { "Next: " (with_links(advice)) "." } },
        Block::Prose(rows) | Block::Notes(rows) => table(rows, "prose"),
        Block::Table(rows) => table(rows, "figures"),
        Block::Lists(title, lists) => {
            let rows = lists.iter().map(|list| {
                vec![list.mark.clone(), list.names.join(", ").into(), Cell::new(&list.note)]
            });
            html! { h3 { (title) } (table(&Table::of([""; 3], rows), "prose")) }
        }
        Block::Detail(detail) => html! { details open[detail.is_open] {
            summary { (detail.title) }
            @for each in &detail.body.blocks { (block(each)) }
        } },
        Block::Charts(all) => html! { div.charts { @for each in all { (chart(each)) } } },
    }
}

fn table(table: &Table, kind: &str) -> Markup {
    html! {
        div class={ "table " (kind) } { table {
            @if table.has_headings() {
                thead { tr { @for heading in &table.headings { th scope="col" { (heading) } } } }
            }
            tbody { @for row in &table.rows { tr {
                @for (column, (each, heading)) in row.iter().zip(&table.headings).enumerate() {
                    @if column == 0 {
                        th scope="row" id=[&each.id] { (cell(each)) }
                    } @else {
                        td data-heading=(heading) { (cell(each)) }
                    }
                }
            } } }
        } }
    }
}

fn cell(cell: &Cell) -> Markup {
    let class = cell.tone.map(|tone| format!("tag {}", <&str>::from(tone)));
    let source = cell.address();
    html! {
        @if let Some(id) = &cell.link {
            a class=[class] href={ "#" (id) } { (cell.text) }
        } @else if let Some(address) = source {
            a href=(address) rel="noreferrer" { (cell.text) }
        } @else {
            span class=[class] { (with_links(&cell.text)) }
        }
        @for line in &cell.more { br; (with_links(line)) }
        @if let Some(note) = &cell.note { small { (with_links(note)) } }
    }
}

/// Each CVE's id leads to its record, and no flag is broken at its dashes.
fn with_links(text: &str) -> Markup {
    let is_in_word = |c: char| c.is_ascii_alphanumeric() || c == '-';
    let is_number = |part: &str| part.len() >= 4 && part.bytes().all(|byte| byte.is_ascii_digit());
    html! { @for piece in text.split_inclusive(|c| !is_in_word(c)) {
        @let word = piece.trim_end_matches(|c| !is_in_word(c));
        @let numbers = word.strip_prefix("CVE-").and_then(|rest| rest.split_once('-'));
        @if numbers.is_some_and(|(year, serial)| is_number(year) && is_number(serial)) {
            a.id href={ "https://www.cve.org/CVERecord?id=" (word) } rel="noreferrer" { (word) }
            (piece[word.len()..])
        } @else if word.starts_with("--") {
            code { (word) } (piece[word.len()..])
        } @else {
            (piece)
        }
    } }
}

fn chart(chart: &Chart) -> Markup {
    let totals = chart.bars.iter().filter_map(|(_, counts)| Some(counts.as_ref()?.iter().sum()));
    let longest: u64 = totals.max().unwrap_or(0).max(1);
    let bar = |counts: &[u64]| {
        let parts = counts.iter().zip(&chart.series).filter(|(count, _)| **count > 0);
        html! {
            @for (count, (name, tone)) in parts.clone() {
                @let share = format!("width:{:.1}%", 100.0 * *count as f64 / longest as f64);
                span class=(<&str>::from(tone)) style=(share) title={ (count) " " (name) } { (count) }
            }
            @if parts.count() == 0 { b { "0" } }
        }
    };
    html! {
        figure {
            figcaption { (chart.title) }
            div.bars { @for (label, counts) in &chart.bars {
                div { (label) }
                @match counts {
                    Some(counts) => div.bar role="img" aria-label=(spoken(chart, counts)) { (bar(counts)) },
                    None => div.bar { i { (NOT_MEASURED) } },
                }
            } }
            @if chart.series.len() > 1 {
                div.legend { @for (name, tone) in &chart.series {
                    span { i class=(<&str>::from(tone)) {} (name) }
                } }
            }
        }
    }
}

fn spoken(chart: &Chart, counts: &[u64]) -> String {
    join(counts.iter().zip(&chart.series).map(|(count, (name, _))| format!("{count} {name}")), ", ")
}
