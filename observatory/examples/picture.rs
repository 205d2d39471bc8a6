//! Runs a command in a real terminal, and saves its screen as SVG. It makes the README's picture;
//! docs/tui.md has the command.

#[path = "../../tests/tui/tmux.rs"]
mod tmux;

use std::{fmt::Write, fs, path::PathBuf, thread, time::Duration};

use anyhow::Result;
use clap::Parser;
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use crate::tmux::Tmux;

/// The size of a cell and of the margin, in pixels.
const CELL: (usize, usize) = (9, 18);
const MARGIN: usize = 12;
/// Long enough for a frame to be drawn after the last key.
const SETTLE: Duration = Duration::from_secs(1);

#[derive(Parser)]
struct Args {
    /// The SVG file to write
    output: PathBuf,
    #[arg(long, default_value_t = 120)]
    columns: u16,
    #[arg(long, default_value_t = 30)]
    rows: u16,
    /// Draw a terminal with a white background
    #[arg(long)]
    light: bool,
    /// Wait until the screen shows this text
    #[arg(long, default_value = "quit")]
    wait: String,
    /// Then press these keys, as tmux names them
    #[arg(long, value_delimiter = ',')]
    keys: Vec<String>,
    #[arg(last = true, required = true)]
    command: Vec<String>,
}

struct Palette {
    background: &'static str,
    text: &'static str,
    /// The terminal's first eight colours.
    colours: [&'static str; 8],
}

const DARK: Palette = Palette {
    background: "#15181e",
    text: "#d8dce3",
    colours: ["#000", "#f26d6d", "#6cc780", "#dcb75c", "#6c9ff0", "#d98ae8", "#56c2cf", "#ccc"],
};
const LIGHT: Palette = Palette {
    background: "#fff",
    text: "#1c1f24",
    colours: ["#000", "#c41a1a", "#1a8a34", "#a87b00", "#1f4fc4", "#a626a4", "#0b8793", "#888"],
};

#[derive(Clone, Copy, Default, PartialEq)]
struct Pen {
    colour: Option<usize>,
    bold: bool,
    dim: bool,
    reversed: bool,
}

impl Pen {
    /// Follows the parameters of one `ESC [ … m`, as far as the screens use them.
    fn change(&mut self, parameters: &str) {
        let mut codes = parameters.split(';').map(|code| code.parse().unwrap_or(0));
        while let Some(code) = codes.next() {
            match code {
                0 => *self = Self::default(),
                1 => self.bold = true,
                2 => self.dim = true,
                7 => self.reversed = true,
                30..=37 => self.colour = Some(code - 30),
                38 => self.colour = codes.nth(1).map(|index| index % 8),
                39 => self.colour = None,
                _ => {}
            }
        }
    }
}

/// Text in one pen, and the cells that it covers.
struct Stroke {
    pen: Pen,
    row: usize,
    column: usize,
    width: usize,
    text: String,
}

fn strokes(screen: &str) -> Vec<Stroke> {
    let (mut strokes, mut pen) = (Vec::<Stroke>::new(), Pen::default());
    for (row, line) in screen.lines().enumerate() {
        let (mut chars, mut column) = (line.chars(), 0);
        while let Some(c) = chars.next() {
            if c == '\x1b' {
                pen.change(&chars.by_ref().skip(1).take_while(|&c| c != 'm').collect::<String>());
                continue;
            }
            let width = c.width().unwrap_or(0);
            // A viewer may take other glyphs from another font, so each kind is placed on its own.
            let is_like = |text: &str| (text.is_ascii() && c.is_ascii()) || text.ends_with(c);
            match strokes
                .last_mut()
                .filter(|last| (last.pen, last.row) == (pen, row) && is_like(&last.text))
            {
                Some(last) => {
                    last.text.push(c);
                    last.width += width;
                }
                None => strokes.push(Stroke { pen, row, column, width, text: c.into() }),
            }
            column += width;
        }
    }
    strokes
}

fn svg(screen: &str, args: &Args) -> Result<String> {
    let palette = if args.light { LIGHT } else { DARK };
    let width = usize::from(args.columns) * CELL.0 + 2 * MARGIN;
    let height = usize::from(args.rows) * CELL.1 + 2 * MARGIN;
    let mut svg = format!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}" font-family="DejaVu Sans Mono, Menlo, Consolas, monospace" font-size="15">
<rect width="{width}" height="{height}" rx="8" fill="{}"/>
"#,
        palette.background
    );
    for Stroke { pen, row, column, width, text } in strokes(screen) {
        let (x, y) = (MARGIN + column * CELL.0, MARGIN + row * CELL.1);
        let mut ink = pen.colour.map_or(palette.text, |index| palette.colours[index]);
        if pen.reversed {
            let size = format!(r#"width="{}" height="{}""#, width * CELL.0, CELL.1);
            writeln!(
                svg,
                r#"<rect x="{x}" y="{y}" {size} fill="{ink}" shape-rendering="crispEdges"/>"#
            )?;
            ink = palette.background;
        }
        // Viewers disagree about spaces at the ends of a text.
        let x = x + (text.len() - text.trim_start().len()) * CELL.0;
        let (text, length) = (text.trim(), text.trim().width() * CELL.0);
        if !text.is_empty() {
            let weight = if pen.bold { r#" font-weight="bold""# } else { "" };
            let shade = if pen.dim { r#" opacity=".55""# } else { "" };
            let text = text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
            let text = text.replace(' ', "\u{a0}");
            let place = format!(r#"x="{x}" y="{}" textLength="{length}""#, y + 14);
            writeln!(svg, r#"<text {place} fill="{ink}"{weight}{shade}>{text}</text>"#)?;
        }
    }
    Ok(svg + "</svg>\n")
}

fn main() -> Result<()> {
    let args = Args::parse();
    let terminal = Tmux::start(".".as_ref(), (args.columns, args.rows), &args.command);
    terminal.shows(&[&args.wait]);
    for key in &args.keys {
        terminal.press(&[key]);
    }
    thread::sleep(SETTLE);
    Ok(fs::write(&args.output, svg(&terminal.styled_screen(), &args)?)?)
}
