//! `cluster restore`

mod args;
mod by_hand;
mod preview;
mod summary;

use std::io;
use std::os::fd::AsFd;
use std::sync::Arc;

use anyhow::{Context, anyhow, ensure};
use tracing::warn;

pub use self::args::Args;
use self::preview::Preview;
pub use self::summary::{save_a_snapshot, with_next_steps};
use crate::cli::confirm::confirm;
use crate::cli::exit::{Exit, Usage};
use crate::cli::session::Session;
use crate::cluster::restore::{self, Agent, Coordinator, Plan, State};
use crate::restore::Purpose;
use crate::settings::Settings;
use crate::sys::{signals, text};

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
            None if args.resume || args.undo => go_on(&args, &agent, session).await,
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
    let draft = coordinator.prepare(&resolved, &args.options(), &session.bars).await?;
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

/// `--resume` and `--undo`
async fn go_on(args: &Args, agent: &Agent, session: &Session) -> anyhow::Result<Exit> {
    let ssh = args.ssh().or_remembered(&agent.settings.state_dir)?;
    let mut coordinator = Coordinator::new(agent.clone(), ssh, args.timeout).await?;
    let (plan, progress) = agent.current()?.context(
        "no restore has begun on this node, so nothing was changed; begin one with `etcd-snapshotd cluster restore latest`",
    )?;
    if args.resume {
        if progress.state <= State::Staged {
            plan.check_age(jiff::Timestamp::now())?;
        }
        let left = plan.members.iter().filter(|peer| !args.without.contains(&peer.name)).count();
        ensure!(
            left > plan.members.len() / 2,
            "{left} of {} members cannot form a quorum; run --undo with the same --without, and begin a new restore with it",
            plan.members.len()
        );
    }
    coordinator.reconnect(&plan, &args.nodes, &args.without).await?;
    if args.undo {
        preview::confirm_undo(&plan, &progress, args.yes).await?;
        let outcome = coordinator.undo(&plan).await;
        let outcome =
            outcome.map_err(|error| anyhow!("{error:#}. Run --undo again once that is fixed"))?;
        return summary::undone(&outcome, &args.without, session);
    }
    tracing::info!(
        "going on with the restore of {}, begun at {}",
        plan.source.snapshot,
        text::time(plan.created_at)
    );
    let reached = coordinator.stage(&plan, &session.bars).await?;
    finish(coordinator, &plan, reached, &args.without, session).await
}

async fn finish(
    mut coordinator: Coordinator,
    plan: &Plan,
    reached: State,
    skipped: &[String],
    session: &Session,
) -> anyhow::Result<Exit> {
    let outcome =
        coordinator.finish(plan, reached).await.map_err(|error| anyhow!("{error:#}. {GO_ON}"))?;
    summary::restored(plan, &outcome, skipped, session).await
}
