//! Results, on stdout.

use std::io::{self, Write};

use anyhow::Context;
use comfy_table::{Table, presets};
use serde::Serialize;

use crate::model::text;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Output {
    Text,
    Json,
}

impl Output {
    pub fn print(
        self,
        result: &impl Serialize,
        as_text: impl FnOnce() -> String,
    ) -> anyhow::Result<()> {
        let text = match self {
            Self::Text => as_text(),
            Self::Json => serde_json::to_string_pretty(result)?,
        };
        if text.is_empty() {
            return Ok(());
        }
        match writeln!(io::stdout().lock(), "{}", text.trim_end()) {
            // The reader, such as `head`, has all that it wants.
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
            result => result.context("cannot write the result"),
        }
    }
}

/// Aligned columns without borders, so that `grep` and `awk` work on them.
pub fn table<const N: usize>(
    header: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(header);
    table.add_rows(rows.into_iter().map(|row| row.map(|cell| text::one_line(&cell))));
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    table.trim_fmt()
}

/// A cell for a value that may be unknown.
pub fn cell(value: Option<impl ToString>) -> String {
    value.map_or_else(|| "-".to_owned(), |value| value.to_string())
}
