//! `cluster join`

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{anyhow, ensure};
use serde_json::{Map, json};
use tracing::{info, warn};

use crate::cli::exit::{Exit, Usage};
use crate::cli::session::Session;
use crate::cluster::join::{self, JoinStep, Plan};
use crate::cluster::rejoin::{self, Rejoin};
use crate::cluster::restore;
use crate::db::data_dir::{Contents, DataDir, InUse, Replace};
use crate::etcd::{self, Admin};
use crate::model::PeerUrl;
use crate::settings::Settings;
use crate::sys::text;

#[derive(clap::Args)]
#[expect(clippy::struct_excessive_bools, reason = "they are flags")]
pub struct Args {
    /// The folder that etcd's own --data-dir names [default: the local etcd's]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// The folder that etcd's own --wal-dir names, if it has one
    #[arg(long, value_name = "DIR")]
    wal_dir: Option<PathBuf>,
    /// This member's name [default: the local etcd's, or else the node's]
    #[arg(long)]
    name: Option<String>,
    /// This member's peer URLs [default: those of its old membership, or else the local etcd's]
    #[arg(
        long,
        visible_alias = "initial-advertise-peer-urls",
        value_name = "URL,...",
        value_delimiter = ','
    )]
    peer_urls: Vec<PeerUrl>,
    /// Do it all: stop etcd and the API server, move old data aside, edit etcd's settings, start
    /// etcd, make it a voter, and start the API server
    #[arg(long, conflicts_with = "format")]
    pub apply: bool,
    /// Move old data aside; with --apply, replace even a member that still answers
    #[arg(long)]
    replace: bool,
    /// How to print what etcd needs
    #[arg(long, value_enum, default_value_t = Format::Flags)]
    format: Format,
    /// Wait for etcd to be started and catch up, then make it a voter
    #[arg(long)]
    wait: bool,
    /// How long --wait and --apply wait
    #[arg(long, value_name = "DURATION", default_value = "30m", value_parser = text::parse_duration)]
    timeout: Duration,
    /// Only say what would happen
    #[arg(long)]
    dry_run: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    /// For etcd's command line
    Flags,
    /// For an environment file, such as /etc/default/etcd
    Env,
}

pub async fn run(
    args: Args,
    settings: &Settings,
    etcd: &etcd::Options,
    session: &Session,
) -> anyhow::Result<Exit> {
    let local = &settings.local_etcd;
    let folder = args.data_dir.as_ref().or(local.default_data_dir()).ok_or_else(|| {
        Usage(
            "cannot tell for certain where this machine's etcd keeps its data; give --data-dir"
                .to_owned(),
        )
    })?;
    let its_wal = local
        .wal_dir
        .as_ref()
        .filter(|_| DataDir::new(folder, None).is_ok_and(|data| local.reads(&data)));
    let data = DataDir::new(folder, args.wal_dir.as_ref().or(its_wal).map(PathBuf::as_path))?;
    let replace = if args.replace { Replace::KeepingTheOld } else { Replace::Never };
    let admin = Admin::connect(etcd).await?;
    let name = args
        .name
        .clone()
        .or_else(|| local.name.clone())
        .unwrap_or_else(|| settings.node_name.to_string());
    let is_member = admin.member_list.members.iter().any(|member| member.name == name);
    let peer_urls = if args.peer_urls.is_empty() && !is_member && local.name.as_ref() == Some(&name)
    {
        &local.peer_urls
    } else {
        &args.peer_urls
    };
    if args.apply {
        if !args.replace {
            restore::check_none_is_under_way_in(&settings.state_dir).map_err(|error| {
                anyhow!("{error}. If it went on without this node, add --replace here")
            })?;
        }
        let node = (local, &data, replace);
        let rejoin = rejoin::prepare(&admin.member_list, (&name, peer_urls), node, etcd).await?;
        return Box::pin(apply(rejoin, &args, settings, &data, session)).await;
    }
    let mut plan = join::plan(&admin.member_list, &name, peer_urls)?;
    // A learner takes a moment from its start to its first answer.
    let is_learner = admin
        .member_list
        .members
        .iter()
        .any(|one| one.is_learner && one.peer_urls == plan.peer_urls);
    if is_learner && data.check(replace).is_err_and(|error| error.is::<InUse>()) {
        plan.step = JoinStep::Learning;
    }
    let is_running = matches!(plan.step, JoinStep::Learning);
    if is_running {
        ensure!(
            args.wait,
            "this node's member still answers, as a learner; add --wait to make it a voter"
        );
    } else {
        data.check(replace).map_err(|error| local.explain_in_use(error, &data))?;
    }

    let steps = steps(&plan, &data, args.wait)?;
    let kept = if args.dry_run || is_running {
        Vec::new()
    } else {
        plan.apply(&admin, &data, replace).await?
    };
    if args.dry_run {
        for step in &steps {
            info!("would {step}");
        }
    }
    let settings = etcd_settings(&plan, &data);
    let as_json: Map<_, _> =
        settings.iter().map(|(flag, value)| ((*flag).to_owned(), json!(value))).collect();
    let warnings = if is_running { Vec::new() } else { plan.warnings(local, &data) };
    let report = json!({"dryRun": args.dry_run, "steps": steps, "kept": kept, "etcdSettings": as_json, "warnings": warnings});
    session.output.print(&report, || args.format.render(&settings))?;
    for warning in &warnings {
        warn!("{warning}");
    }

    if args.dry_run {
        return Ok(Exit::Done);
    }
    if !is_running {
        let then = if args.wait {
            "waiting for it".to_owned()
        } else {
            format!(
                "to make it a voter, run this again with --wait --peer-urls {}",
                PeerUrl::join(&plan.peer_urls)
            )
        };
        info!("start etcd with these settings; {then}");
    }
    if args.wait {
        plan.promote(etcd, args.timeout).await?;
        info!("{} has caught up, and is a voter", plan.name);
    }
    Ok(Exit::Done)
}

async fn apply(
    rejoin: Option<Rejoin>,
    args: &Args,
    settings: &Settings,
    data: &DataDir,
    session: &Session,
) -> anyhow::Result<Exit> {
    let Some(rejoin) = rejoin else {
        if !args.dry_run {
            rejoin::release(&settings.local_etcd).await?;
        }
        let report = json!({"dryRun": args.dry_run, "steps": [], "kept": []});
        session.output.print(&report, || {
            "This node is a healthy member already. To replace it all the same, add --replace."
                .to_owned()
        })?;
        return Ok(Exit::Done);
    };
    let mut all = Vec::new();
    if !matches!(rejoin.plan.step, JoinStep::Learning) {
        all.push("stop this node's API server and etcd".to_owned());
        all.extend(rejoin.settings_file.iter().map(|file| format!("edit {}", file.display())));
    }
    all.extend(steps(&rejoin.plan, data, false)?);
    all.push(
        "start etcd, make it a voter once it has caught up, and start the API server".to_owned(),
    );
    let mut kept = Vec::new();
    if !args.dry_run {
        restore::give_up(&settings.state_dir)?;
        let joined =
            Box::pin(rejoin.run(data, &settings.state_dir.join("join"), args.timeout)).await;
        kept = joined.map_err(|error| anyhow!("{error:#}. This node's API server stays stopped until `cluster join --apply` succeeds"))?;
    }
    session.output.print(&json!({"dryRun": args.dry_run, "steps": all, "kept": kept}), || {
        if args.dry_run {
            text::lines(all.iter().map(|step| format!("Would {step}.")))
        } else {
            text::one_line(&format!("{} has caught up, and is a voter.", rejoin.plan.name))
        }
    })?;
    Ok(Exit::Done)
}

fn steps(plan: &Plan, data: &DataDir, wait: bool) -> anyhow::Result<Vec<String>> {
    let mut steps = Vec::new();
    if let JoinStep::Outside(Some(stale)) = &plan.step {
        steps.push(format!("remove the old membership {stale}"));
    }
    if !matches!(plan.step, JoinStep::Learning) && data.contents()? == Contents::Member {
        steps.push(format!("move the old data in {} aside", data.path().display()));
    }
    if let JoinStep::Outside(_) = plan.step {
        steps.push(format!("add {} as a learner at {}", plan.name, PeerUrl::join(&plan.peer_urls)));
    }
    steps.extend(wait.then(|| format!("make {} a voter once it has caught up", plan.name)));
    Ok(steps)
}

fn etcd_settings(plan: &Plan, data: &DataDir) -> Vec<(&'static str, String)> {
    let mut settings =
        vec![("name", plan.name.clone()), ("data-dir", data.path().display().to_string())];
    settings.extend(data.separate_wal().map(|wal| ("wal-dir", wal.display().to_string())));
    settings.extend([
        ("initial-advertise-peer-urls", PeerUrl::join(&plan.peer_urls)),
        ("initial-cluster", plan.initial_cluster.clone()),
        ("initial-cluster-state", "existing".to_owned()),
    ]);
    settings
}

impl Format {
    fn render(self, settings: &[(&str, String)]) -> String {
        let settings = settings.iter();
        match self {
            Self::Flags => text::shell(settings.map(|(flag, value)| format!("--{flag}={value}"))),
            Self::Env => settings
                .map(|(flag, value)| {
                    format!(
                        "ETCD_{}={}",
                        flag.to_uppercase().replace('-', "_"),
                        text::shell([value])
                    )
                })
                .collect::<Vec<_>>()
                .join("\n"),
        }
    }
}
