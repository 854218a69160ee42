//! `verify --all` and `verify --repair`

use tracing::{error, info};

use super::exit::Exit;
use super::output::{cell, table};
use super::session::{self, Session};
use super::snapshot_arg::SnapshotArg;
use crate::repo::Selector;
use crate::repo::verify::{CopyState, Finding, OnDamage, Verifier};
use crate::sys::{PROGRAM, signals};

/// Every copy that `selector` matches.
pub async fn run(
    arg: &SnapshotArg,
    selector: &Selector,
    bad: OnDamage,
    session: &Session,
) -> anyhow::Result<Exit> {
    let repo = arg.repo(session).await?;
    let stores = session::chosen_stores(repo.settings(), arg.from.as_ref())?;
    let verifier = Verifier { repo: &repo, keys: arg.keys(Some(&repo))?, progress: &session.bars };
    let (stop, check) =
        (signals::cancel_on_termination()?, verifier.check_all(selector, &stores, bad));
    let (findings, unlisted) = signals::unless_stopped(&stop, check).await?;

    session.output.print(&findings, || render(&findings))?;
    for error in &unlisted {
        error!("{error}; nothing there was checked");
    }
    if findings.is_empty() && unlisted.is_empty() {
        anyhow::bail!("found no snapshot to check; `{PROGRAM} list` shows what there is");
    }
    let has =
        |verdicts: &[CopyState]| findings.iter().any(|finding| verdicts.contains(&finding.result));
    if has(&[CopyState::Damaged, CopyState::Incomplete]) {
        if bad == OnDamage::Report {
            info!("--repair replaces a bad copy from a good one");
        }
        return Ok(Exit::Failed);
    }
    if has(&[CopyState::Locked]) {
        return Ok(Exit::Failed);
    }
    let unread = findings
        .iter()
        .filter(|finding| matches!(finding.result, CopyState::Unread | CopyState::Missing));
    Ok(Exit::after_problem_in(
        unread.map(|finding| &finding.store).chain(unlisted.iter().map(|error| &error.store)),
    ))
}

fn render(findings: &[Finding]) -> String {
    let row = |finding: &Finding| {
        [
            finding.name.clone(),
            finding.store.to_string(),
            format!("{:?}", finding.result).to_lowercase(),
            cell(finding.level),
            finding.message.clone().unwrap_or_default(),
        ]
    };
    if findings.is_empty() {
        return String::new();
    }
    table(["NAME", "STORE", "RESULT", "LEVEL", "NOTE"], findings.iter().map(row))
}
