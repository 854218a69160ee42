//! The part of `status` that draws what the change log can restore.

use std::collections::BTreeSet;

use console::Color;
use jiff::{RoundMode, Timestamp, TimestampRound, Unit};

use super::{Screen, colour, error, warning};
use crate::changelog::LogRange;
use crate::cli::output::Cell;
use crate::model::NodeName;
use crate::monitor::health::LogHealth;
use crate::monitor::status::StoreRange;
use crate::sys::text;

impl Screen {
    /// A row for each range and each gap, if there are any.
    pub(super) fn timeline(self, rows: &[StoreRange]) -> Option<String> {
        let start = rows.iter().map(|row| row.range.from.at).min()?;
        let end = rows.iter().map(|row| row.range.to.at).fold(self.now, Timestamp::max);
        let wide = self.layout.wide;
        let row = |StoreRange { store, range }: &StoreRange| {
            let LogRange { node_name, from, to, gap, .. } = range;
            let bar = Cell::unbroken(&bar(range, (start, end), if wide { 40 } else { 20 }));
            let gap =
                gap.as_ref().map(|why| Cell::coloured("gap:", Color::Yellow).then(" ").then(why));
            let revisions = || format!("revisions {} to {}", from.revision, to.revision).into();
            // Without --wide, a gap's cause takes the place of its bar.
            let (bar, restores) = if wide {
                (bar, gap.unwrap_or_else(revisions))
            } else {
                (gap.unwrap_or(bar), Cell::default())
            };
            let [from, to] =
                [rounded_up(from.at).min(to.at), to.at].map(|at| text::time(at).into());
            [store.into(), node_name.into(), from, to, bar, restores]
        };
        let scale = format!("LAST {}", text::between(start, end));
        let header = [
            Some("STORE"),
            wide.then_some("NODE"),
            Some("CHANGE LOG FROM"),
            Some("TO"),
            Some(&*scale),
            wide.then_some("RESTORES"),
        ];
        let nodes: BTreeSet<_> = rows.iter().map(|row| &row.range.node_name).collect();
        if wide || nodes.len() == 1 {
            return Some(self.layout.table(header, rows.iter().map(row)));
        }
        // Eighty columns have no room for a node's name.
        let table_of = |node: &NodeName| {
            let own = rows.iter().filter(|row| row.range.node_name == *node).map(row);
            format!("Recorded by {node}:\n{}", self.layout.table(header, own))
        };
        Some(nodes.into_iter().map(table_of).collect::<Vec<_>>().join("\n\n"))
    }

    /// The log's state in each store, its errors, and its last consistency check.
    pub(super) fn log_notes(self, health: &LogHealth) -> Vec<Cell> {
        let mut notes = Vec::new();
        for store in &health.stores {
            let reached =
                store.reached.map_or("nothing from this node yet".to_owned(), |reached| {
                    format!(
                        "revision {} from this node, as of {}",
                        reached.revision,
                        self.when(reached.at)
                    )
                });
            let state = Cell::coloured(&format!("change log {}", store.state), colour(store.state));
            notes.push(state.then(&format!(": store {} has {reached}", store.name)));
        }
        notes.extend(health.errors().map(|text| error(&format!("change log: {text}"))));
        if let Some(skipped) = health.skipped_check.as_ref().filter(|skipped| !skipped.is_fault) {
            notes.push(warning(&format!(
                "{}: {}",
                self.when(skipped.problem.at),
                skipped.problem.message
            )));
        }
        if let Some(check) = health.last_check.as_ref().filter(|check| check.failure.is_none()) {
            let (when, from, to) = (self.when(check.at), check.from, check.to);
            notes.push(
                format!(
                    "change log checked {when}: revisions {from} to {to} match etcd's own hash"
                )
                .into(),
            );
        }
        notes
    }
}

/// So that a range's first time, as it is shown, can be reached.
fn rounded_up(at: Timestamp) -> Timestamp {
    at.round(TimestampRound::new().smallest(Unit::Second).mode(RoundMode::Ceil)).unwrap_or(at)
}

/// However short a range is, it gets a mark.
fn bar(range: &LogRange, (start, end): (Timestamp, Timestamp), width: usize) -> String {
    let column = |at: Timestamp| {
        let (part, whole) =
            (start.duration_until(at).as_millis(), start.duration_until(end).as_millis().max(1));
        usize::try_from(part * width as i128 / whole).unwrap_or(0).min(width - 1)
    };
    let (first, last) = (column(range.from.at), column(range.to.at));
    let marks = if range.gap.is_some() { "." } else { "=" }.repeat(last.saturating_sub(first) + 1);
    format!("|{:width$}|", " ".repeat(first) + &marks)
}
