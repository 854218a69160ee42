//! `restore`

mod args;
mod dry_run;
mod summary;

use tracing::{info, warn};

use self::args::DEFAULT_TOKEN;
pub use self::args::{Args, peer};
use self::dry_run::Plan;
pub use self::summary::advice;
use super::exit::{Exit, Usage};
use super::session::Session;
use crate::db::data_dir::{Contents, DataDir};
use crate::evidence::Restored;
use crate::model::Target;
use crate::node::LocalEtcd;
use crate::repo::NoSnapshots;
use crate::restore::resolve::ResolvedSnapshot;
use crate::restore::{self, OldRevisions, Purpose, Reading, Request, local_etcd, new_cluster};
use crate::sys::{Instance, PROGRAM};

pub async fn run(mut args: Args, session: &Session) -> anyhow::Result<Exit> {
    let local = crate::node::discover();
    args.default_to(&local);
    args.check_bump()?;
    let point = args.target.target()?;
    let target = args
        .data_dir
        .as_deref()
        .map(|path| DataDir::new(path, args.wal_dir.as_deref()))
        .transpose()?;
    if target.is_none() && Instance::current().is_some() {
        let advice =
            "an instance does not look for its etcd; give --data-dir the folder that it uses";
        return Err(Usage(advice.to_owned()).into());
    }
    if args.dry_run {
        let resolved = resolve(&args, point, session).await?;
        let token = args.initial_cluster_token.clone().unwrap_or_else(new_cluster::fresh_token);
        let plan = Plan::new(&args, &resolved, (target.as_ref(), &local), &token, session).await?;
        session.output.print(&plan, || plan.render())?;
        return Ok(Exit::Done);
    }
    let target = target.ok_or_else(|| {
        Usage("cannot tell for certain where this machine's etcd keeps its data; give --data-dir the folder that etcd uses, such as /var/lib/etcd".to_owned())
    })?;
    let request = request(&args, point, (target, &local), session).await?;
    local_etcd::check_member(&local, &request)?;
    let target = &request.target;

    if args.if_empty && target.contents()? == Contents::Member {
        target.check_it_has_a_database()?;
        return summary::nothing_to_do(
            &format!("{} holds a member", target.path().display()),
            session,
        );
    }
    // Before any download, so that a refusal comes at once.
    target.check(request.replace).map_err(|error| local.explain_in_use(error, target))?;
    let resolved = match resolve(&args, point, session).await {
        Err(none)
            if args.if_empty
                && none.is::<NoSnapshots>()
                && target.contents()? == Contents::Nothing =>
        {
            return summary::nothing_to_do("this cluster has no snapshot yet", session);
        }
        resolved => resolved?,
    };
    let highest = resolved.highest_revision(Some(target)).await;

    info!("restoring {resolved} to {}", target.path().display());
    let (job, expect) = (Request { bump: args.bump(highest), ..request.clone() }, args.expect);
    let history = args.history();
    if matches!(history, OldRevisions::Keep)
        && resolved.after_base.as_ref().is_some_and(|log| log.log_reader.is_some())
    {
        warn!(
            "--bump-revision 0 keeps every revision since the snapshot, so the database can exceed etcd's quota; --dry-run checks its size, and --compact keeps only the live keys"
        );
    }
    let restored = resolved
        .read(&session.bars, "restore", args.hash(), args.allow_suspect, move |reading| {
            restore::restore(Reading { expect, history, ..reading }, &job)
        })
        .await?;
    if let (Some(repo), Some(_)) = (resolved.repo(), &restored.kept) {
        repo.settings().evidence().add([resolved.evidence_of(Restored::Member)]).await;
    }
    let mut warnings = local_etcd::warnings(&local, &request);
    if let (Ok(contents), false) = (&restored.checked.contents, args.names_peers()) {
        warnings.extend(local_etcd::default_address_warning(&request, &contents.members));
    }
    summary::print(&resolved, &request, &restored, (highest, warnings), session)
}

async fn request(
    args: &Args,
    point: Option<Target>,
    (target, local): (DataDir, &LocalEtcd),
    session: &Session,
) -> anyhow::Result<Request> {
    let token = args.initial_cluster_token.as_deref().unwrap_or(DEFAULT_TOKEN);
    let membership = args.membership(token)?;
    let member = args.member(&membership)?;
    if membership.members().len() > 1 {
        if args.if_empty {
            let advice = format!(
                "--if-empty is for one-member clusters; bring a member of a larger one back with `{PROGRAM} cluster join`"
            );
            return Err(Usage(advice).into());
        }
        let may_differ =
            args.snapshot.is_latest() || matches!(point, Some(Target::Time(_) | Target::End));
        if may_differ || args.bump_revision.is_none() {
            let resolved = resolve(args, point, session).await?;
            // The token is always fresh: commands that two nodes each got from this error must not
            // form one cluster, since they may name different snapshots.
            let plan = Plan::new(
                args,
                &resolved,
                (Some(&target), local),
                &new_cluster::fresh_token(),
                session,
            )
            .await?;
            session.output.print(&plan, || plan.render())?;
            return Err(Usage(format!(
                "several members need one exact snapshot{} and one explicit --bump-revision, or they could diverge. \
                 Take every member's command from this one plan. This member's is: {}",
                if point.is_some() { ", one exact --to-revision" } else { "" },
                plan.command_of(&member.name)
            ))
            .into());
        }
    }
    args.snapshot.check_it_can_be_shared(&membership)?;
    Ok(Request {
        target,
        replace: args.replace(),
        membership,
        member,
        bump: args.bump(0),
        unattended: args.if_empty,
    })
}

/// Finds what to restore, for a plan and for the restore itself.
async fn resolve(
    args: &Args,
    point: Option<Target>,
    session: &Session,
) -> anyhow::Result<ResolvedSnapshot> {
    let resolved = args.snapshot.resolve_at(point, Purpose::Restore, session).await?;
    if resolved.after_base.is_none()
        && resolved.record().is_some_and(|copy| copy.info.hash_kv.is_some())
    {
        info!(
            "this is the snapshot alone; --to-revision end or --to-time follows the change log beyond it"
        );
    }
    Ok(resolved)
}
