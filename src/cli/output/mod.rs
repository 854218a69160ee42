//! Results, on stdout.

mod layout;
mod list;

use std::io::{self, Write};

use anyhow::Context;
use serde::Serialize;

pub use self::layout::{Cell, Layout};
pub use self::list::List;

/// Whether results are printed as text or as JSON.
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
        written(writeln!(io::stdout().lock(), "{}", text.trim_end()))
    }
}

/// A closed pipe is no error, since a reader such as `head` has all that it wants.
pub fn written(result: io::Result<()>) -> anyhow::Result<()> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        result => result.context("cannot write the result"),
    }
}

/// A table that is never wrapped, so that `grep` and `awk` work on it.
pub fn table<const N: usize>(
    header: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    Layout::WIDE.table(header.map(Some), rows.into_iter().map(|row| row.map(Cell::from)))
}

/// A cell for a value that may be unknown.
pub fn cell(value: Option<impl ToString>) -> String {
    value.map_or_else(|| "-".to_owned(), |value| value.to_string())
}
