//! `doctor`

use console::Color;
use serde_json::json;

use super::exit::Exit;
use super::output::{Cell, Layout};
use super::session::Session;
use crate::doctor::{self, Check, Grade};
use crate::sys::text;

pub async fn run(layout: Layout, session: &Session) -> anyhow::Result<Exit> {
    let checks = doctor::examine(&session.repo().await?).await;
    let healthy = checks.iter().all(|check| check.status < Grade::Failed);
    session
        .output
        .print(&json!({"healthy": healthy, "checks": checks}), || render(&checks, layout))?;
    Ok(if healthy { Exit::Done } else { Exit::Failed })
}

fn render(checks: &[Check], layout: Layout) -> String {
    let rows = checks.iter().flat_map(|Check { name, status, message, fix }| {
        let state = match status {
            Grade::Ok => Cell::coloured("ok", Color::Green),
            Grade::Warning => Cell::coloured("warning", Color::Yellow),
            Grade::Failed => Cell::coloured("FAILED", Color::Red),
        };
        let fix = fix.as_ref().map(|fix| ["", "", &format!("fix: {fix}")].map(Cell::from));
        std::iter::once([state, name.into(), message.into()]).chain(fix)
    });
    let count = |grade| checks.iter().filter(|check| check.status == grade).count();
    format!(
        "{}\n\n{} passed, {}, {} failed",
        layout.table(["STATE", "CHECK", "RESULT"].map(Some), rows),
        text::count(count(Grade::Ok), "check"),
        text::count(count(Grade::Warning), "warning"),
        count(Grade::Failed)
    )
}
