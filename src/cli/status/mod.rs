//! `status`

mod jobs;
mod timeline;

use console::Color;
use jiff::{SignedDuration, Timestamp};
use serde::Serialize;

use super::exit::Exit;
use super::output::{Cell, Layout};
use super::session::Session;
use crate::monitor::RecoveryPoint;
use crate::monitor::health::State;
use crate::monitor::status::{self, OnLoss};
use crate::supervisor;
use crate::sys::{PROGRAM, text};

/// How far another node's clock may be ahead before its backup counts as dated in the future.
const CLOCK_SKEW: SignedDuration = SignedDuration::from_mins(1);

#[derive(clap::Args)]
pub struct Args {
    /// Clear the record of lost snapshots, once you have seen it
    #[arg(long)]
    pub acknowledge: bool,
    #[command(flatten)]
    pub layout: Layout,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Report {
    #[serde(flatten)]
    status: status::Report,
    daemon_running: bool,
}

pub async fn run(args: Args, session: &Session) -> anyhow::Result<Exit> {
    let repo = session.repo().await?;
    let losses = if args.acknowledge { OnLoss::Acknowledge } else { OnLoss::Report };
    let report = Report {
        status: status::gather(&repo, losses).await,
        daemon_running: supervisor::is_running(&repo.settings().state_dir)?,
    };
    let screen = Screen { layout: args.layout, now: Timestamp::now() };
    session.output.print(&report, || screen.render(&report))?;
    Ok(if report.status.health.healthy { Exit::Done } else { Exit::Failed })
}

/// Draws the report.
#[derive(Clone, Copy)]
struct Screen {
    layout: Layout,
    now: Timestamp,
}

impl Screen {
    fn render(self, Report { status, daemon_running }: &Report) -> String {
        let health = &status.health;
        let mut notes: Vec<_> =
            health.changelog.iter().flat_map(|log| self.log_notes(log)).collect();
        notes.extend(self.good_drills(health));
        notes.extend(health.jobs.iter().flat_map(|job| self.job_notes(job)));
        notes.extend(health.errors.iter().map(|text| error(text)));
        notes.extend(status.warnings.iter().map(|text| warning(text)));
        notes.push(if *daemon_running {
            "The daemon is running.".into()
        } else {
            Cell::coloured("The daemon is not running", Color::Red)
                .then(", so no scheduled snapshot will be taken.")
        });
        let paragraphs = |cells: Vec<Cell>| {
            cells.into_iter().map(|cell| self.layout.paragraph(cell)).collect::<Vec<_>>().join("\n")
        };
        let mut parts = vec![paragraphs(self.loss(status)), self.jobs(health)];
        parts.extend(self.timeline(&status.timeline));
        parts.push(paragraphs(notes));
        parts.join("\n\n")
    }

    /// The answer to "if this node died now, what would I lose?", and the reason for it.
    fn loss(self, status: &status::Report) -> Vec<Cell> {
        let answer = |text: &str| format!("If this node died now, {text}.");
        let Some(point) = &status.recovery_point else {
            let none = ["No store is configured, so they are only in its snapshot_dir.".to_owned()];
            let (verb, reasons) = match &status.no_recovery_point[..] {
                [] => ("would", &none[..]),
                reasons => ("could", reasons),
            };
            let answer =
                Cell::coloured(&answer(&format!("you {verb} lose all of its backups")), Color::Red);
            return std::iter::once(answer).chain(reasons.iter().map(Cell::from)).collect();
        };
        let RecoveryPoint { store, snapshot, revision, at, uses_log, encrypted, warnings } = point;
        let age = text::between(*at.min(&self.now), self.now);
        let source = if *uses_log { "the change log".to_owned() } else { snapshot.to_string() };
        let key = if *encrypted { " You need the private key for that." } else { "" };
        let mut lines = vec![
            if self.now.duration_until(*at) > CLOCK_SKEW {
                Cell::coloured(
                    &answer("the loss is unknown: the newest backup is dated in the future"),
                    Color::Yellow,
                )
            } else if warnings.is_empty() {
                answer(&format!("a restore would lose at most the last {age} of changes")).into()
            } else {
                Cell::coloured(
                    &answer(&format!("a restore could lose more than the last {age} of changes")),
                    Color::Yellow,
                )
            },
            format!("Store {store} can restore revision {revision}, from {source}.{key}").into(),
        ];
        lines.extend(warnings.iter().map(|text| warning(text)));
        if !warnings.is_empty() {
            let target =
                if *uses_log { format!(" --to-revision {revision}") } else { String::new() };
            let command = format!("{PROGRAM} restore {snapshot} --from {store}{target} --dry-run");
            lines.push(
                format!(
                    "To get that revision, do not rely on `latest`, but start with `{command}`."
                )
                .into(),
            );
        }
        lines
    }

    /// Such as "3m ago" or "in 2h", with the time itself if there is room.
    fn when(self, at: Timestamp) -> String {
        let distance = text::between(at, self.now);
        let relative =
            if at > self.now { format!("in {distance}") } else { format!("{distance} ago") };
        if self.layout.wide { format!("{} ({relative})", text::time(at)) } else { relative }
    }
}

fn colour(state: State) -> Color {
    match state {
        State::Ok => Color::Green,
        State::Overdue => Color::Yellow,
        State::Failing => Color::Red,
    }
}

fn error(text: &str) -> Cell {
    Cell::coloured("error:", Color::Red).then(" ").then(text)
}

fn warning(text: &str) -> Cell {
    Cell::coloured("warning:", Color::Yellow).then(" ").then(text)
}
