//! kubectl's `List` of objects, written one object at a time.

use std::io::{self, Write};

/// The text around and between a list's objects.
pub struct List {
    start: &'static str,
    /// Before the first line of the first object, and of each later one.
    before: [&'static str; 2],
    /// Before an object's other lines.
    indent: &'static str,
    /// After no object, and after the last one.
    close: [&'static str; 2],
    end: &'static str,
    has_begun: bool,
}

impl List {
    pub const YAML: Self = Self {
        start: "apiVersion: v1\nitems:",
        before: ["\n- ", "\n- "],
        indent: "  ",
        close: [" []", ""],
        end: "\nkind: List\nmetadata:\n  resourceVersion: \"\"\n",
        has_begun: false,
    };
    pub const JSON: Self = Self {
        start: "{\n  \"apiVersion\": \"v1\",\n  \"items\": [",
        before: ["\n    ", ",\n    "],
        indent: "    ",
        close: ["]", "\n  ]"],
        end: ",\n  \"kind\": \"List\",\n  \"metadata\": {\n    \"resourceVersion\": \"\"\n  }\n}\n",
        has_begun: false,
    };

    /// `object` is a whole document in the list's format.
    pub fn add(&mut self, object: &str, out: &mut impl Write) -> io::Result<()> {
        let start = if self.has_begun { "" } else { self.start };
        let mut lines = object.lines();
        write!(
            out,
            "{start}{}{}",
            self.before[usize::from(self.has_begun)],
            lines.next().unwrap_or_default()
        )?;
        self.has_begun = true;
        lines.try_for_each(|line| {
            write!(out, "\n{}{line}", if line.is_empty() { "" } else { self.indent })
        })
    }

    pub fn end(self, out: &mut impl Write) -> io::Result<()> {
        let start = if self.has_begun { "" } else { self.start };
        write!(out, "{start}{}{}", self.close[usize::from(self.has_begun)], self.end)
    }
}
