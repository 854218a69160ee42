//! The timeline as SVG: the worst recovery point in each column, and a mark for each event.

use std::ops::Range;
use std::time::Duration;

use jiff::Timestamp;
use maud::{Markup, html};

use super::sections::{self, Names};
use crate::evidence::{Entry, Fact, Millis};
use crate::model::DrillResult;
use crate::monitor::report::exposure::Piece;
use crate::monitor::report::{Report, Seconds};
use crate::sys::text;

const COLUMNS: u32 = 270;
const DATES: u32 = 4;
/// The plot, in the drawing's units.
const LEFT: f64 = 90.0;
const WIDTH: f64 = 810.0;
const TOP: f64 = 10.0;
const BOTTOM: f64 = 210.0;
/// The height of each row of marks.
const ROW: f64 = 22.0;
/// The ages that the scale names. It is logarithmic, and ends at the first that is high enough.
const SCALE: [u64; 9] = [1, 10, 60, 600, 3600, 6 * 3600, 86_400, 7 * 86_400, 90 * 86_400];

/// Turns times and ages into positions.
struct Axes {
    time: Range<Timestamp>,
    /// The age at the top, in seconds.
    highest: u64,
}

impl Axes {
    fn x(&self, at: Timestamp) -> f64 {
        let Range { start, end } = self.time;
        let share =
            at.duration_since(start).as_secs_f64() / end.duration_since(start).as_secs_f64();
        round(LEFT + WIDTH * share.clamp(0.0, 1.0))
    }

    /// An age of one second still has a bar, and an infinite one fills the height.
    fn y(&self, age: Option<Duration>) -> f64 {
        let height = |age: Duration| (2.0 * age.as_secs_f64().max(1.0)).ln();
        let share = age.map_or(1.0, |age| height(age) / height(Duration::from_secs(self.highest)));
        round(BOTTOM - (BOTTOM - TOP) * share.min(1.0))
    }

    /// The time after `part` of `parts` equal steps.
    fn step(&self, part: u32, parts: u32) -> Timestamp {
        let length = Millis::between(self.time.start, self.time.end).duration();
        self.time.start.checked_add(length * part / parts).unwrap_or(self.time.end)
    }
}

fn round(position: f64) -> f64 {
    (position * 10.0).round() / 10.0
}

pub fn draw(report: &Report) -> Markup {
    let pieces = report.recovery_point.as_ref().map_or(&[][..], |points| &points.pieces);
    let worst = pieces.iter().filter_map(Piece::worst).max();
    let is_enough = |seconds: &u64| worst.is_none_or(|worst| worst.0 <= seconds * 1000);
    let highest = SCALE[2..].iter().copied().find(is_enough).unwrap_or(SCALE[SCALE.len() - 1]);
    let axes = Axes { time: report.since..report.until, highest };
    let rows = [
        ("Problems", &report.problems),
        ("Drills", &report.drills),
        ("Manual acts", &report.manual_acts),
    ];
    let dates = BOTTOM + ROW * 4.0;
    html! {
        svg viewBox={ "0 0 910 " (dates + 8.0) } role="img" aria-label="The recovery point over time" {
            @for age in SCALE.into_iter().filter(|age| *age <= highest).map(Duration::from_secs) {
                @let y = axes.y(Some(age));
                line.grid x1=(LEFT) x2=(LEFT + WIDTH) y1=(y) y2=(y) {}
                text x=(LEFT - 8.0) y=(y + 4.0) text-anchor="end" { (text::duration(age)) }
            }
            @for column in 0..COLUMNS { (bar(report, pieces, &axes, column)) }
            @for (row, (label, entries)) in (1..).zip(rows) {
                (marks(label, entries, &axes, BOTTOM + ROW * f64::from(row) - 4.0))
            }
            @for part in 0..=DATES {
                @let at = axes.step(part, DATES);
                @let anchor = match part { 0 => "start", DATES => "end", _ => "middle" };
                text x=(axes.x(at)) y=(dates) text-anchor=(anchor) { (at.strftime("%F %H:%M")) }
            }
        }
        p.legend {
            "Each bar is the worst recovery point of its time. Red bars touch a gap, and there is no "
            "bar where nothing was measured. Point at a bar or a mark for its details."
        }
    }
}

fn bar(report: &Report, pieces: &[Piece], axes: &Axes, column: u32) -> Markup {
    let (start, end) = (axes.step(column, COLUMNS), axes.step(column + 1, COLUMNS));
    let first = pieces.partition_point(|piece| piece.time.end <= start);
    let ages = pieces[first..].iter().take_while(|piece| piece.time.start < end);
    let worst = ages.map(|piece| piece.worst_until(end)).max_by_key(|age| (age.is_none(), *age));
    let Some(worst) = worst else { return html! {} };
    let is_gap = report.gaps.iter().any(|gap| gap.from < end && start < gap.until);
    let y = axes.y(worst.map(Millis::duration));
    html! {
        rect.bad[is_gap] x=(axes.x(start)) y=(y) width=(WIDTH / f64::from(COLUMNS)) height=(round(BOTTOM - y)) {
            title { (text::time(start)) ": " (sections::age(worst.map(Seconds))) }
        }
    }
}

fn marks(label: &str, entries: &[Entry], axes: &Axes, y: f64) -> Markup {
    let is_bad = |entry: &Entry| match &entry.fact {
        Fact::Drilled(drill) => drill.result != DrillResult::Passed,
        _ => !entry.is_manual(),
    };
    html! {
        line.grid x1=(LEFT) x2=(LEFT + WIDTH) y1=(y) y2=(y) {}
        text x=(LEFT - 8.0) y=(y + 4.0) text-anchor="end" { (label) }
        @for group in sections::groups(entries) {
            @let (first, what) = (&group[0], sections::what(group, Names::Few));
            circle.bad[is_bad(first)] cx=(axes.x(first.at)) cy=(y) r="4" {
                title { (text::one_line(&format!("{}, {}: {what}", text::time(first.at), sections::who(first)))) }
            }
        }
    }
}
