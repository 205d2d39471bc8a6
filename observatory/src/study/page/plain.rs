//! Prints the document for a terminal, and as Markdown.

use observatory_core::output::report::{self, Align, escape, format::join, paragraph};

use super::document::{Block, Cell, Section, TITLE, Table};

pub fn text(sections: &[Section]) -> String {
    let block = |block: &Block| match block {
        Block::Paragraph(text) => Some(paragraph("  ", text)),
        Block::Prose(table) | Block::Figures(table) => (!table.rows.is_empty()).then(|| {
            let columns = table.headings.iter().map(|heading| (heading, Align::Left));
            let mut laid_out = report::Table::new(columns).indented(2);
            table.rows.iter().for_each(|row| laid_out.row(row.iter().map(|cell| &cell.text)));
            laid_out.to_string()
        }),
        Block::Notes(table) => Some(join(table.rows.iter().map(|row| card(table, row)), "\n")),
        Block::Detail(..) | Block::Charts(_) => None,
    };
    let section = |section: &Section| {
        let blocks = join(section.blocks.iter().filter_map(block), "\n");
        format!("{}\n\n{blocks}", section.title.to_uppercase())
    };
    join(sections.iter().map(section), "\n")
}

fn card(table: &Table, row: &[Cell]) -> String {
    let mut fields = report::Table::labelled().indented(4);
    table.headings.iter().zip(row).skip(1).for_each(|(name, cell)| fields.row([name, &cell.text]));
    format!("{}{fields}", paragraph("  ", row.first().map_or("", |cell| &cell.text)))
}

pub fn markdown(sections: &[Section]) -> String {
    let section = |section: &Section| {
        let blocks = join(section.blocks.iter().filter_map(markdown_block), "\n");
        format!("\n## {}\n\n{blocks}", section.title)
    };
    format!("# {TITLE}\n{}", join(sections.iter().map(section), ""))
}

fn markdown_block(block: &Block) -> Option<String> {
    match block {
        Block::Paragraph(text) => Some(escape::markdown(text) + "\n"),
        Block::Prose(table) | Block::Notes(table) | Block::Figures(table) => markdown_table(table),
        Block::Detail(title, inner) => Some(format!("### {title}\n\n{}", markdown_block(inner)?)),
        Block::Charts(_) => None,
    }
}

fn markdown_table(table: &Table) -> Option<String> {
    let whole = |cell: &Cell| join([&cell.text].into_iter().chain(&cell.note), ". ");
    let rows = Vec::from_iter(table.rows.iter().map(|row| row.iter().map(whole).collect()));
    (!rows.is_empty()).then(|| escape::markdown_table(&table.headings, &rows))
}
