//! `cluster rebuild`

use std::net::IpAddr;
use std::path::PathBuf;

use anyhow::anyhow;
use serde_json::json;
use tracing::warn;

use super::restore::{save_a_snapshot, with_next_steps};
use crate::cli::exit::Exit;
use crate::cli::session::Session;
use crate::cli::snapshot_arg::SnapshotArg;
use crate::cli::target_arg::TargetArg;
use crate::cluster::rebuild::{self, Options, Rebuild, Rebuilt};
use crate::evidence::Restored;
use crate::model::Target;
use crate::restore::Purpose;
use crate::restore::resolve::ResolvedSnapshot;
use crate::settings::Settings;
use crate::sys::{signals, text};

#[derive(clap::Args)]
#[command(mut_arg("snapshot", |snapshot| snapshot.required(false).default_value("latest")))]
pub struct Args {
    #[command(flatten)]
    snapshot: SnapshotArg,
    #[command(flatten)]
    target: TargetArg,
    /// More of kubeadm's configuration; a document replaces the backup's of the same kind
    #[arg(long, value_name = "FILE")]
    kubeadm_config: Option<PathBuf>,
    /// This machine's address [default: that of its default route]
    #[arg(long, value_name = "IP")]
    advertise_address: Option<IpAddr>,
    /// Take a snapshot that is marked suspect, or has objects whose key for encryption at rest is lost
    #[arg(long)]
    allow_suspect: bool,
    /// Check the backup and this machine, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Accepted as `cluster restore` takes it; a blank machine has nothing to lose, so this never asks
    #[arg(long, short, hide = true)]
    yes: bool,
}

pub async fn run(args: Args, settings: &Settings, session: &Session) -> anyhow::Result<Exit> {
    rebuild::check_it_is_blank()?;
    let options = Options {
        kubeadm_config: args.kubeadm_config.clone(),
        advertise_address: args.advertise_address,
        allow_suspect: args.allow_suspect,
    };
    let rebuild = Rebuild::prepare(resolve(&args, session).await?, &options, &session.bars).await?;
    let resolved = &rebuild.backup.resolved;
    let (snapshot, described) = (resolved.argument(), resolved.with_its_end());
    let files: Vec<_> =
        rebuild.files.wanted.iter().map(|file| file.path.display().to_string()).collect();
    if args.dry_run {
        let report = json!({"rebuilt": false, "snapshot": snapshot, "snapshotRevision": rebuild.backup.revision, "files": files});
        session.output.print(&report, || {
            let version = rebuild.config.version().unwrap_or("of an unknown version");
            let first =
                format!("Would rebuild Kubernetes {version} from {described} with these files:");
            let lines = [first].into_iter().chain(files.iter().map(|file| format!("  {file}")));
            text::lines(lines) + "\nNothing was changed."
        })?;
        return Ok(Exit::Done);
    }

    let mut next = next_steps(&rebuild);
    let fact = resolved.evidence_of(Restored::ControlPlane);
    let stop = signals::cancel_on_termination()?;
    let Rebuilt { name, cluster_id, revision, lost_flags } =
        signals::unless_stopped(&stop, rebuild.run(settings)).await?;
    settings.evidence().add([fact]).await;
    if !lost_flags.is_empty() {
        next.insert(0, format!(
            "The old manifests had flags that kubeadm's configuration lacks: {}. `etcd-snapshotd export {snapshot} --included --all-files` gives those manifests.",
            lost_flags.join(", ")
        ));
    }
    let saved = save_a_snapshot(session).await;
    next.extend(saved.is_none().then(|| "Save a snapshot with `etcd-snapshotd save`.".to_owned()));
    let report = json!({
        "rebuilt": true,
        "snapshot": snapshot,
        "clusterId": cluster_id,
        "revision": revision,
        "files": files,
        "newSnapshot": saved,
        "nextSteps": next,
    });
    session.output.print(&report, || {
        let mut lines = vec![format!(
            "Rebuilt the control plane on {name} from {}.",
            described.trim_end_matches(',')
        )];
        lines.extend(saved.iter().map(|name| format!("Saved the new snapshot {name}.")));
        with_next_steps(lines, &next)
    })?;
    Ok(if saved.is_some() { Exit::Done } else { Exit::Partly })
}

/// `latest` goes on to the end of the change log, since a lost machine is no reason to drop writes.
async fn resolve(args: &Args, session: &Session) -> anyhow::Result<ResolvedSnapshot> {
    let target = args.target.target()?;
    let resolved = args.snapshot.resolve_at(target, Purpose::Restore, session).await?;
    if args.snapshot.is_latest() {
        resolved.check_it_did_not_start_anew().await?;
    }
    if let Some(repo) = resolved.repo().filter(|_| target.is_none() && args.snapshot.is_latest())
        && repo.index().await.has_log(repo.settings())
    {
        let end = args.snapshot.resolve_at(Some(Target::End), Purpose::Restore, session).await;
        return end.map_err(|error| {
            anyhow!(
                "{error:#}. To do without the change log, name the snapshot {}",
                resolved.argument()
            )
        });
    }
    if let Some(dropped) = resolved.dropped_changes(args.snapshot.from.as_ref()).await {
        warn!("{}", dropped.describe(&resolved.argument()));
    }
    Ok(resolved)
}

fn next_steps(rebuild: &Rebuild) -> Vec<String> {
    let old: Vec<_> = rebuild.old_members.iter().map(|peer| peer.name.as_str()).collect();
    let mut next = vec![
        match rebuild.config.endpoint() {
            Some(endpoint) => format!("Point {endpoint} at this machine, if it is not yet."),
            None => "If this machine's address is new, put it into every kubeconfig, the kubelets' and kube-proxy's too.".to_owned(),
        },
        "Restart the kubelet on every worker.".to_owned(),
        format!(
            "Keep the old control-plane machines off ({}). Remove those that are gone with `kubectl delete node`, and add new ones with `kubeadm join --control-plane`.",
            old.join(", ")
        ),
        "Start the backups with `systemctl enable --now etcd-snapshotd`.".to_owned(),
    ];
    if let [first, rest @ ..] = &rebuild.files.others[..] {
        next.push(format!(
            "{} and {} of the backup were not unpacked; `etcd-snapshotd export --included` gives them.",
            first.display(),
            text::count(rest.len(), "other file")
        ));
    }
    next
}
