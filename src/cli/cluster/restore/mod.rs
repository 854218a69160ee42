//! `cluster restore`

mod args;
mod by_hand;
mod go_on;
mod preview;
mod summary;

use std::io;
use std::os::fd::AsFd;
use std::sync::Arc;

use anyhow::{anyhow, ensure};
use tracing::warn;

pub use self::args::Args;
use self::preview::Preview;
pub use self::summary::{save_a_snapshot, with_next_steps};
use crate::cli::confirm::confirm;
use crate::cli::exit::{Exit, Usage};
use crate::cli::session::Session;
use crate::cluster::restore::{self, Agent, Coordinator, Draft, Outcome, Plan, State, Step};
use crate::evidence::{Fact, Restored};
use crate::restore::Purpose;
use crate::settings::Settings;
use crate::sys::signals;

const GO_ON: &str =
    "Go on with `etcd-snapshotd cluster restore --resume`, or return to the old data with --undo";

pub async fn run(args: Args, settings: Settings, session: &Session) -> anyhow::Result<Exit> {
    let agent = Agent { settings: Arc::new(settings) };
    if args.serve {
        let open = |fd: std::os::fd::BorrowedFd<'_>| {
            io::Result::Ok(tokio::fs::File::from_std(fd.try_clone_to_owned()?.into()))
        };
        let (input, output) = (open(io::stdin().as_fd())?, open(io::stdout().as_fd())?);
        return restore::serve(&agent, input, output).await.map(|()| Exit::Done);
    }
    let stop = signals::cancel_on_termination()?;
    let work = async {
        match &args.plan {
            Some(path) => by_hand::run(Plan::read(path)?, &args, &agent, session).await,
            None if args.resume || args.undo => go_on::run(&args, &agent, session).await,
            None => begin(&args, &agent, session).await,
        }
    };
    stop.run_until_cancelled(Box::pin(work)).await.unwrap_or_else(|| match agent.current()? {
        Some((_, progress)) if progress.is_under_way() && args.plan.is_none() => {
            Err(anyhow!("interrupted. {GO_ON}"))
        }
        _ => Err(anyhow!("interrupted")),
    })
}

async fn begin(args: &Args, agent: &Agent, session: &Session) -> anyhow::Result<Exit> {
    let mut coordinator = Coordinator::new(agent.clone(), args.ssh(), args.timeout).await?;
    coordinator.check_none_is_under_way().await?;
    if let Some(path) = args.data.as_ref().filter(|path| path.symlink_metadata().is_ok()) {
        return Err(Usage(format!(
            "{} exists; remove it, or give --data another name",
            path.display()
        ))
        .into());
    }
    let resolved =
        args.snapshot.resolve_at(args.target.target()?, Purpose::Restore, session).await?;
    if args.snapshot.is_latest() {
        resolved.check_it_did_not_start_anew().await?;
    }
    let draft = coordinator.prepare(&resolved, &args.options(), &session.bars).await?;
    if args.snapshot.is_latest() {
        check_it_was_not_undone(&draft, agent)?;
    }
    let preview = Preview::new(&draft, &resolved).await?;
    if let Some(path) = &args.write_plan {
        let plan = if args.data.is_some() { draft.keep_the_database()? } else { draft.plan };
        plan.write(path)?;
        let next = by_hand::instructions(path, args.data.as_deref());
        session.output.print(&preview, || format!("{}\n\n{next}", preview.render()))?;
        return Ok(Exit::Done);
    }
    if args.dry_run {
        session.output.print(&preview, || preview.render() + "\n\nNothing was changed.")?;
        return Ok(Exit::Done);
    }
    confirm(&preview.render(), "Replace the data of every member?", args.yes).await?;
    args.ssh().remember(&agent.settings.state_dir)?;
    let plan = draft.keep_the_database()?;
    agent.accept(&plan).await?;
    if let Err(error) = coordinator.stage(&plan, &session.bars).await {
        if let Err(error) = coordinator.undo(&plan).await {
            warn!("some staged data is left until the next restore: {error:#}");
        }
        return Err(anyhow!("{error:#}. Nothing was stopped"));
    }
    finish(coordinator, &plan, State::Staged, &[], session).await
}

/// Fails if `latest` has led to the cluster of a restore that was undone.
fn check_it_was_not_undone(draft: &Draft, agent: &Agent) -> anyhow::Result<()> {
    ensure!(
        draft.shares_a_member_with(&agent.undone_members()?) != Some(true),
        "`latest` is {}, from the restore that was undone; name a snapshot from `etcd-snapshotd list`, such as the pinned one, or if etcd has a quorum, run `etcd-snapshotd save` first",
        draft.plan.source.snapshot
    );
    Ok(())
}

async fn finish(
    mut coordinator: Coordinator,
    plan: &Plan,
    reached: State,
    skipped: &[String],
    session: &Session,
) -> anyhow::Result<Exit> {
    note_the_beginning(coordinator.settings(), plan, reached).await;
    let outcome =
        coordinator.finish(plan, reached).await.map_err(|error| anyhow!("{error:#}. {GO_ON}"))?;
    report(coordinator, plan, &outcome, skipped, session).await
}

/// Before etcd is stopped, so that a restore that never ends is in the evidence record too.
async fn note_the_beginning(settings: &Settings, plan: &Plan, reached: State) {
    let fact = Fact::RestoreBegun { snapshot: plan.source.snapshot.clone() };
    settings.evidence().add((reached == State::Staged).then_some(fact)).await;
}

/// Saves a snapshot, says what happened, and notes on each node that nothing is left to resume.
async fn report(
    mut coordinator: Coordinator,
    plan: &Plan,
    outcome: &Outcome,
    skipped: &[String],
    session: &Session,
) -> anyhow::Result<Exit> {
    let (snapshot, to_revision) = (plan.source.snapshot.clone(), plan.source.to_revision);
    let fact = Fact::Restored { what: Restored::Cluster, snapshot, to_revision };
    coordinator.settings().evidence().add([fact]).await;
    let exit = summary::restored(plan, outcome, skipped, session).await?;
    if let Err(error) = coordinator.run(plan, &[Step::Finish]).await {
        warn!("the restore is complete, but a node could not note that: {error:#}");
    }
    Ok(exit)
}
