//! `cluster restore --plan`: one phase, on this node alone.

use std::path::Path;

use anyhow::ensure;
use serde_json::json;

use super::{Args, go_on, note_the_beginning, report};
use crate::cli::exit::{Exit, Usage};
use crate::cli::session::Session;
use crate::cluster::restore::{self, Agent, Coordinator, Phase, Plan, Ssh, State};
use crate::db::HashCheck;
use crate::model::Target;
use crate::restore::Purpose;
use crate::sys::durable::IoContext;
use crate::sys::text;

/// What to do with a plan that was written.
pub fn instructions(plan: &Path, data: Option<&Path>) -> String {
    let command =
        text::shell(["etcd-snapshotd", "cluster", "restore", "--plan", &text::absolute_path(plan)]);
    let data = match data {
        Some(path) => format!(
            "Copy the data too, and add {} to the phase stage. It is not encrypted, so delete every copy afterwards.",
            text::shell(["--data", &text::absolute_path(path)])
        ),
        None => "Each member needs the backup in its stores, and the private key if it is encrypted. Otherwise, write the plan with --data FILE.".to_owned(),
    };
    format!(
        "Nothing was changed. Copy the plan to every member, and to every other machine with an API server. {data}\n\
         Run each phase on all of them before the next: stage, stop, swap, start, verify, release.\n  {command} --phase stage"
    )
}

pub async fn run(
    plan: Plan,
    args: &Args,
    agent: &Agent,
    session: &Session,
) -> anyhow::Result<Exit> {
    let mut coordinator = Coordinator::new(agent.clone(), Ssh::default(), args.timeout).await?;
    let progress =
        agent.current()?.filter(|(current, _)| *current == plan).map(|(_, progress)| progress);
    if args.undo {
        ensure!(
            progress.is_some(),
            "this is not the newest plan that this node has staged, so there is nothing to undo"
        );
        return go_on::undo(coordinator, &plan, args, session).await;
    }
    let phase = args.phase.ok_or_else(|| Usage("--plan needs --phase or --undo".to_owned()))?;
    let before = progress.map_or(State::Planned, |progress| progress.state);
    if before <= State::Staged {
        plan.check_age(jiff::Timestamp::now())?;
    }
    restore::announce(phase, before);
    match (phase, before) {
        (Phase::Stage, _) => stage(&plan, args, agent, session).await?,
        _ if args.skip_peer_check => {}
        (Phase::Swap, State::Stopped) => restore::check_all_have_stopped(&plan).await?,
        (Phase::Release, State::Verified) => {
            restore::check_all_are_restored(&plan, &agent.settings.etcd).await?;
        }
        _ => {}
    }
    if phase == Phase::Stop {
        note_the_beginning(&agent.settings, &plan, before).await;
    }
    let outcome = coordinator.run(&plan, phase.steps()).await?;
    if phase == Phase::Release && before < State::Released {
        return report(coordinator, &plan, &outcome, &[], session).await;
    }
    let changed = agent.current()?.is_some_and(|(_, progress)| progress.state != before);
    let result = json!({"phase": phase.to_string(), "changed": changed});
    session.output.print(&result, || {
        format!(
            "The phase {phase} {} done on this node.",
            if changed { "is" } else { "was already" }
        )
    })?;
    Ok(Exit::Done)
}

async fn stage(plan: &Plan, args: &Args, agent: &Agent, session: &Session) -> anyhow::Result<()> {
    let survey = agent.survey(&[].into()).await;
    ensure!(
        survey.member.is_some() || survey.has_api_server() || survey.obstacle.is_some(),
        "this machine has neither a member nor an API server; check the host"
    );
    agent.accept(plan).await?;
    if let Some(path) = &args.data {
        return agent
            .stage(&plan.id, tokio::fs::File::open(path).await.cannot("open", path)?)
            .await;
    }
    let Some(staging) = agent.begin_staging(&plan.id).await? else { return Ok(()) };
    let source = &plan.source;
    let snapshot = args.snapshot.exactly(&source.snapshot, source.from.as_ref(), source.as_of);
    let target = source.to_revision.map(Target::Revision);
    let resolved = snapshot.resolve_at(target, Purpose::Restore, session).await?;
    let hash = HashCheck::unless(source.skip_hash_check);
    let owned = plan.clone();
    let build = move |reading| staging.build(reading, &owned);
    resolved.read(&session.bars, "stage", hash, source.allow_suspect, build).await
}
