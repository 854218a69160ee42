//! `report`

mod chart;
mod html;
mod sections;

use std::path::PathBuf;

use anyhow::bail;
use jiff::Timestamp;
use jiff::civil::Date;
use tracing::{error, info};

use self::sections::{Names, Section};
use super::exit::{Exit, Usage};
use super::output::{Cell, Layout};
use super::session::Session;
use super::target_arg;
use crate::model::StoreName;
use crate::monitor::report::{self, Report};
use crate::sys::durable::IoContext;
use crate::sys::text;

#[derive(clap::Args)]
pub struct Args {
    /// The start: RFC 3339, "90d ago", or a date, which means its 00:00
    #[arg(long, value_name = "TIME", value_parser = time_or_date)]
    since: Timestamp,
    /// The end [default: now]
    #[arg(long, value_name = "TIME", value_parser = time_or_date)]
    until: Option<Timestamp>,
    /// Also write the report as one page, with the timeline drawn
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Report on this store alone
    #[arg(long, value_name = "STORE")]
    from: Option<StoreName>,
    /// Read only buckets with versions, as they were at this time
    #[arg(long, value_name = "TIME", value_parser = target_arg::timestamp)]
    as_of: Option<Timestamp>,
    #[command(flatten)]
    pub layout: Layout,
}

/// A period's ends are usually dates, so here they mean their midnight, as in `journalctl`.
fn time_or_date(written: &str) -> Result<Timestamp, String> {
    let is_date = !written.contains([':', 'T', 't']) && written.trim().parse::<Date>().is_ok();
    target_arg::timestamp(&if is_date {
        format!("{} 00:00", written.trim())
    } else {
        written.into()
    })
}

pub async fn run(args: Args, session: &Session) -> anyhow::Result<Exit> {
    let (since, until) = (args.since, args.until.or(args.as_of).unwrap_or_else(Timestamp::now));
    if since >= until {
        let [since, until] = [since, until].map(text::time);
        return Err(Usage(format!("--since is {since}, which is not before {until}")).into());
    }
    let repo = session.repo_as_of(args.as_of, args.from.as_ref()).await?;
    let (report, unlisted) = report::gather(&repo, args.from.as_ref(), (since, args.until)).await;
    for error in &unlisted {
        error!("{error}; the report lacks what only that store has");
    }
    let Some(mut report) = report else {
        bail!(
            "found no evidence from before {}; the record begins with a node's first run, so check --until, `cluster_name` and the store's `folder`",
            text::time(until)
        );
    };
    let unread = unlisted.iter().map(|error| format!("store {} could not be read", error.store));
    report.warnings.extend(unread);
    if let Some(path) = &args.html {
        std::fs::write(path, html::page(&report)).cannot("write", path)?;
        info!("wrote {}", path.display());
    }
    session.output.print(&report, || render(&report, args.layout))?;
    Ok(Exit::after_problem_in(unlisted.iter().map(|error| &error.store)))
}

fn render(report: &Report, layout: Layout) -> String {
    let sentences = sections::overview(report).into_iter();
    let warnings = report.warnings.iter().map(|warning| format!("Warning: {warning}."));
    let top = std::iter::once(sections::title(report)).chain(sentences).chain(warnings);
    let mut parts = vec![top.map(|line| layout.paragraph(line)).collect::<Vec<_>>().join("\n")];
    let names = if layout.wide { Names::All } else { Names::Few };
    for Section { title, header, rows } in sections::all(report, names) {
        parts.push(if rows.is_empty() {
            format!("{title}: none")
        } else {
            let header = header.map(str::to_uppercase);
            let header = header.each_ref().map(|title| Some(title.as_str()));
            let rows = rows.into_iter().map(|row| row.map(Cell::from));
            format!("{title}\n{}", layout.table(header, rows))
        });
    }
    parts.join("\n\n")
}
