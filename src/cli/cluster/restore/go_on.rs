//! `cluster restore --resume` and `--undo`
//!
//! Both go by the journals of all nodes, since this one may have missed the end of the restore.

use anyhow::{Context, anyhow, bail, ensure};
use jiff::{SignedDuration, Timestamp};
use tracing::info;

use super::{Args, finish, summary};
use crate::cli::confirm::confirm;
use crate::cli::exit::Exit;
use crate::cli::session::Session;
use crate::cluster::restore::{Agent, Coordinator, Plan, Progress, State, Step, Undo};
use crate::evidence::Fact;
use crate::sys::text;

/// After this long, somebody may have started the services by hand, and clients may have written.
const UNATTENDED: SignedDuration = SignedDuration::from_hours(1);

pub async fn run(args: &Args, agent: &Agent, session: &Session) -> anyhow::Result<Exit> {
    let ssh = args.ssh().or_remembered(&agent.settings.state_dir)?;
    let mut coordinator = Coordinator::new(agent.clone(), ssh, args.timeout).await?;
    let (plan, _) = agent.current()?.context(
        "no restore has begun on this node, so nothing was changed; begin one with `etcd-snapshotd cluster restore latest`",
    )?;
    coordinator.reconnect(&plan, &args.nodes, &args.without).await?;
    if args.undo {
        undo(coordinator, &plan, args, session).await
    } else {
        resume(coordinator, &plan, args, session).await
    }
}

async fn resume(
    mut coordinator: Coordinator,
    plan: &Plan,
    args: &Args,
    session: &Session,
) -> anyhow::Result<Exit> {
    let (nodes, described) = (coordinator.run(plan, &[Step::Report]).await?, describe(plan));
    let reached = nodes.progress().map(|node| node.state).min().unwrap_or(State::Planned);
    let is_over =
        nodes.progress().any(|node| node.state == State::Finished || is_old(node.started_at));
    ensure!(
        !nodes.progress().any(|node| node.undo.is_some()),
        "{described} was undone, or is being undone; finish that with --undo, and begin a new restore"
    );
    ensure!(
        reached < State::Released || !is_over,
        "no restore is under way, so nothing was changed; the last one was {described}"
    );
    let left = plan.members.iter().filter(|peer| !args.without.contains(&peer.name)).count();
    ensure!(
        left > plan.members.len() / 2,
        "{left} of {} members cannot form a quorum; run --undo with the same --without, and begin a new restore with it",
        plan.members.len()
    );
    let is_untouched = nodes.progress().all(|node| node.state <= State::Staged);
    if is_untouched {
        plan.check_age(Timestamp::now())?;
    }
    if reached < State::Swapped && is_old(Some(plan.created_at)) {
        let warning = format!(
            "This goes on with {described}.\nWarning: Every write since that backup is lost, also those since the restore began."
        );
        confirm(&warning, "Replace the data of every member?", args.yes).await?;
    } else {
        info!("going on with {described}");
    }
    let reached = coordinator.stage(plan, &session.bars).await?;
    finish(coordinator, plan, reached, &args.without, session).await
}

/// It asks only if the restored cluster may have served, and so may have new writes.
pub async fn undo(
    mut coordinator: Coordinator,
    plan: &Plan,
    args: &Args,
    session: &Session,
) -> anyhow::Result<Exit> {
    let (nodes, described) = (coordinator.run(plan, &[Step::CheckUndo]).await?, describe(plan));
    if nodes.progress().all(|node| node.undo == Some(Undo::Done)) {
        bail!("there is nothing to undo: {described} is undone already");
    }
    let may_have_served = |node: &Progress| {
        node.undo.is_none()
            && (node.has_writes || node.state >= State::Released || is_old(node.started_at))
    };
    let has_served = nodes.progress().any(may_have_served);
    let mut lines = vec![format!("This undoes {described}.")];
    lines.extend(has_served.then(|| {
        format!(
            "Warning: Every write since then leaves the cluster. It is kept in member.undone-{}.",
            plan.id
        )
    }));
    confirm(&lines.join("\n"), "Return to the old data?", args.yes || !has_served).await?;
    let undone = coordinator.undo(plan).await;
    undone.map_err(|error| anyhow!("{error:#}. Run --undo again once that is fixed"))?;
    let fact = Fact::RestoreUndone { snapshot: plan.source.snapshot.clone() };
    coordinator.settings().evidence().add([fact]).await;
    summary::undone(&nodes, &args.without, session)
}

fn is_old(time: Option<Timestamp>) -> bool {
    time.is_some_and(|time| Timestamp::now().duration_since(time) > UNATTENDED)
}

fn describe(plan: &Plan) -> String {
    let begun = text::time_and_age(plan.created_at, Timestamp::now());
    format!("the restore of {} from {begun}", text::one_line(&plan.source.snapshot))
}
