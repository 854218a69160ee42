//! The report as one page, without scripts or other files. `maud` escapes all that is put into it.

use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::chart;
use super::sections::{self, Names, Section};
use crate::monitor::report::Report;
use crate::sys::text;

const STYLE: &str = include_str!("style.css");

pub fn page(report: &Report) -> String {
    let title = sections::title(report);
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="Content-Security-Policy"
                    content="default-src 'none'; style-src 'unsafe-inline'";
                title { (title) }
                style { (PreEscaped(STYLE)) }
            }
            body {
                h1 { (title) }
                @for sentence in sections::overview(report) { p { (sentence) } }
                @for warning in &report.warnings {
                    p.warning { "Warning: " (text::one_line(warning)) "." }
                }
                h2 { "Timeline" }
                (chart::draw(report))
                @for section in sections::all(report, Names::All) { (table(&section)) }
                footer {
                    "The recovery point is the age of the newest data that a store could restore "
                    "without any node. Times are in UTC, by the nodes' clocks. "
                    "Written by etcd-snapshotd " (env!("CARGO_PKG_VERSION")) "."
                }
            }
        }
    };
    page.into_string()
}

fn table(Section { title, header, rows }: &Section) -> Markup {
    html! {
        h2 { (title) }
        @if rows.is_empty() {
            p { "None." }
        } @else {
            table {
                thead { tr { @for name in header { th { (name) } } } }
                tbody {
                    @for row in rows { tr { @for cell in row { td { (text::one_line(cell)) } } } }
                }
            }
        }
    }
}
