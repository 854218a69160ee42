//! Fits text and tables into 80 columns. It breaks lines only between words.

use console::{Alignment, Color, measure_text_width, pad_str, style};
use textwrap::{WordSeparator, WordSplitter};

use crate::sys::text;

const WIDTH: usize = 80;
const GAP: usize = 2;
const UNITS: [&str; 4] = ["KiB", "MiB", "GiB", "TiB"];
const INDENT: &str = "  ";
/// The least room in which a table's last column is wrapped.
const MIN_LAST_COLUMN: usize = 24;
/// Stands for a space at which no line may break. It is a private-use character, which no text has.
const NO_BREAK: &str = "\u{e000}";

/// Whether output is fitted into 80 columns.
#[derive(Clone, Copy, clap::Args)]
pub struct Layout {
    /// Show every column, and wrap no line
    #[arg(long)]
    pub wide: bool,
}

/// Text that is safe for a terminal, and perhaps coloured.
#[derive(Default)]
pub struct Cell(String);

impl Cell {
    /// The colour is left out unless stdout is a terminal and `NO_COLOR` is unset.
    pub fn coloured(text: &(impl ToString + ?Sized), colour: Color) -> Self {
        Self(style(text::one_line(&text.to_string())).fg(colour).to_string())
    }

    /// Text that must stay on one line, such as a key.
    pub fn unbroken(text: &str) -> Self {
        Self(text::one_line(text).replace(' ', NO_BREAK))
    }

    /// This, followed by plain `text`.
    pub fn then(self, text: &str) -> Self {
        Self(self.0 + &text::one_line(text))
    }
}

impl<T: ToString> From<T> for Cell {
    fn from(text: T) -> Self {
        Self(text::one_line(&text.to_string()))
    }
}

impl Layout {
    pub const WIDE: Self = Self { wide: true };

    /// A message, with its later lines indented.
    pub fn paragraph(self, text: impl Into<Cell>) -> String {
        self.wrap("", &text.into(), INDENT)
    }

    /// Aligned columns without borders. A column without a header is left out. The last one is
    /// wrapped, and if that is not enough, the first or the widest others get lines of their own.
    pub fn table<const N: usize>(
        self,
        header: [Option<&str>; N],
        rows: impl IntoIterator<Item = [Cell; N]>,
    ) -> String {
        let titles = header.map(|title| title.unwrap_or_default().into());
        let rows: Vec<_> = std::iter::once(titles).chain(rows).collect();
        let widths: [usize; N] = std::array::from_fn(|column| {
            rows.iter().map(|row| measure_text_width(&row[column].0)).max().unwrap_or(0)
        });
        let mut aligned: Vec<_> = (0..N).filter(|column| header[*column].is_some()).collect();
        let Some(last) = aligned.pop() else { return String::new() };

        let (mut stacked, mut indent) = (Vec::new(), "");
        let start = |aligned: &[usize], indent: &str| {
            indent.len() + aligned.iter().map(|column| widths[*column] + GAP).sum::<usize>()
        };
        let fits = |aligned: &[usize], indent: &str| {
            start(aligned, indent) + widths[last].min(MIN_LAST_COLUMN) <= WIDTH
        };
        while !self.wide
            && !fits(&aligned, indent)
            && let Some(widest) = (0..aligned.len()).max_by_key(|at| widths[aligned[*at]])
        {
            stacked.push(aligned.remove(if fits(&aligned[1..], INDENT) { 0 } else { widest }));
            indent = INDENT;
        }

        let hanging = " ".repeat(start(&aligned, indent));
        let mut lines = Vec::new();
        for row in &rows {
            let filled =
                stacked.iter().map(|column| &row[*column]).filter(|cell| !cell.0.is_empty());
            lines.extend(filled.map(|cell| self.wrap("", cell, INDENT)));
            let pad = |column: &usize| {
                pad_str(&row[*column].0, widths[*column] + GAP, Alignment::Left, None)
            };
            let first = indent.to_owned() + &aligned.iter().map(pad).collect::<String>();
            let line = self.wrap(&first, &row[last], &hanging);
            if self.wide || line.lines().all(|line| measure_text_width(line) <= WIDTH) {
                lines.push(line);
            } else {
                // A word is too long for its column.
                lines.extend([
                    self.wrap(&first, &Cell::default(), ""),
                    self.wrap(INDENT, &row[last], INDENT),
                ]);
            }
        }
        lines.retain(|line| !line.is_empty());
        lines.join("\n")
    }

    fn wrap(self, first: &str, Cell(text): &Cell, hanging: &str) -> String {
        let lines = if self.wide || text.is_empty() {
            format!("{first}{text}")
        } else {
            let options = between_words(WIDTH).initial_indent(first).subsequent_indent(hanging);
            textwrap::fill(&mark_unbreakable(text), options)
        };
        let lines: Vec<_> =
            lines.lines().map(str::trim_end).filter(|line| !line.is_empty()).collect();
        lines.join("\n").replace(NO_BREAK, " ")
    }
}

/// Keeps a size with its unit, and a command in backticks whole, so that it can be pasted. A command
/// that no line can hold is continued with backslashes, unless it has a quoted word.
fn mark_unbreakable(text: &str) -> String {
    let mark = |(number, part): (usize, &str)| match number % 2 {
        0 => UNITS.iter().fold(part.to_owned(), |text, unit| {
            text.replace(&format!(" {unit}"), &format!("{NO_BREAK}{unit}"))
        }),
        _ if part.contains('\'') => part.replace(' ', NO_BREAK),
        _ => textwrap::wrap(part, between_words(WIDTH - "  ` \\`;".len()))
            .join(" \\\n")
            .replace(' ', NO_BREAK),
    };
    text.split('`').enumerate().map(mark).collect::<Vec<_>>().join("`")
}

fn between_words<'a>(width: usize) -> textwrap::Options<'a> {
    textwrap::Options::new(width)
        .break_words(false)
        .word_separator(WordSeparator::AsciiSpace)
        .word_splitter(WordSplitter::NoHyphenation)
}

#[cfg(test)]
mod tests {
    use super::*;

    const NARROW: Layout = Layout { wide: false };

    fn table(layout: Layout, name: &str, note: &str) -> String {
        let header = [Some("NAME"), layout.wide.then_some("SIZE"), Some("AGE"), Some("NOTE")];
        layout.table(header, [[name, "1 B", "2h", note].map(Cell::from)])
    }

    #[test]
    fn a_table_wraps_its_last_column_and_then_stacks_its_widest() {
        let (name, word) = ("n".repeat(70), "w".repeat(40));
        let note = format!("{word} {word}");
        assert_eq!(
            table(NARROW, "a", &note),
            format!("NAME  AGE  NOTE\na     2h   {word}\n{:11}{word}", "")
        );
        assert_eq!(
            table(NARROW, &name, "a note"),
            format!("NAME\n  AGE  NOTE\n{name}\n  2h   a note")
        );
        assert_eq!(table(NARROW, "a", &name), format!("NAME  AGE  NOTE\na     2h\n  {name}"));
        assert_eq!(
            table(Layout::WIDE, "a", &note),
            format!("NAME  SIZE  AGE  NOTE\na     1 B   2h   {note}")
        );
    }

    #[test]
    fn a_command_can_still_be_pasted() {
        let name = "n".repeat(66);
        assert_eq!(
            NARROW.paragraph(format!("{name} run `pin it now`")),
            format!("{name} run\n  `pin it now`")
        );
        assert_eq!(
            NARROW.paragraph(format!("`delete {name} --store s`")),
            format!("`delete {name} \\\n  --store s`")
        );
    }
}
