//! Makes a blank machine the first control-plane node of a kubeadm cluster again.
//!
//! The CAs and the data come from a backup. kubeadm makes all that is this node's own.

mod config;
mod files;
mod kubeadm;
mod manifests;

use std::fs::File;
use std::io::{self, Seek};
use std::net::IpAddr;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use tracing::{info, warn};

use self::config::Config;
use self::files::Files;
use self::manifests::OldManifests;
use super::restore::{self, Peer};
use crate::db::data_dir::{Contents, DataDir, Replace, StagingDir};
use crate::db::{self, HashCheck, Membership};
use crate::kubernetes::encryption;
use crate::node::services::{self, Component};
use crate::node::{self, LocalEtcd, api_server};
use crate::repo::included;
use crate::restore::inspect::OpenKeyspace;
use crate::restore::resolve::ResolvedSnapshot;
use crate::restore::{OldRevisions, new_cluster};
use crate::settings::Settings;
use crate::sys::Progress;
use crate::sys::durable::{self, IoContext};
use crate::sys::space::Reserve;
use crate::sys::task::blocking;
use crate::{archive, etcd};

const START_AGAIN: &str = "fix that, run `kubeadm reset`, and run this again";

/// What the operator has said about a rebuild.
pub struct Options {
    /// Documents that are added to kubeadm's configuration, or replace those of their kind.
    pub kubeadm_config: Option<PathBuf>,
    pub advertise_address: Option<IpAddr>,
    pub allow_suspect: bool,
}

/// A rebuild whose backup is unpacked and checked. It has changed nothing yet.
pub struct Rebuild {
    pub backup: OpenKeyspace,
    pub config: Config,
    pub files: Files,
    /// The members that the backup's cluster had.
    pub old_members: Vec<Peer>,
    manifests: OldManifests,
}

/// The cluster that a rebuild has started.
pub struct Rebuilt {
    pub name: String,
    pub cluster_id: String,
    pub revision: u64,
    /// The flags that somebody had added to the old manifests by hand.
    pub lost_flags: Vec<String>,
}

/// Fails if this machine is a node already.
pub fn check_it_is_blank() -> anyhow::Result<()> {
    let manifests = Component::ALL.into_iter().filter_map(|one| Some(api_server::pod(one)?.0));
    let kubelet = Some(PathBuf::from("/etc/kubernetes/kubelet.conf")).filter(|file| file.exists());
    match manifests.chain(kubelet).next() {
        Some(file) => bail!(
            "this machine is not blank: it has {}. To restore its cluster, use `etcd-snapshotd cluster restore`; to start afresh, run `kubeadm reset` first",
            file.display()
        ),
        None => Ok(()),
    }
}

impl Rebuild {
    pub async fn prepare(
        resolved: ResolvedSnapshot,
        options: &Options,
        progress: &dyn Progress,
    ) -> anyhow::Result<Self> {
        let (copy, repo) = resolved.record().zip(resolved.repo()).context(
            "a path has no certificates beside it; give a snapshot's name, or \"latest\"",
        )?;
        let names = copy.info.member_names.clone();
        let tar = included::export(repo, copy, &resolved.keys).await.with_context(|| {
            format!("cannot read the CAs of {resolved}, which include_control_plane saves")
        })?;
        let point = (None, OldRevisions::DropIfReplayed);
        let checks = (HashCheck::Required, options.allow_suspect);
        let backup = OpenKeyspace::new(resolved, point, checks, progress).await?;
        let included = archive::bundled_files(&tar)?;
        let manifests = OldManifests::among(&included);
        let mut config = Config::new(&backup, options)?;
        let key_file = config.keep_encryption(manifests.encryption_file())?;
        let files = Files::choose(included, &config)?;
        let needed = encryption::keys_in_use(&backup.keyspace)?;
        let keys = key_file.as_deref().map(|path| files.text_of(path)).transpose()?;
        if let Some(key) = encryption::missing_key(&needed, &keys.unwrap_or_default()) {
            let file = key_file
                .map_or("the API server's settings".to_owned(), |path| path.display().to_string());
            ensure!(
                options.allow_suspect,
                "objects in the backup are encrypted at rest with the key {key}, which is not in {file}; put a file with that key in place, pick an earlier point, or if the key is lost, add --allow-suspect"
            );
            warn!("objects that are encrypted with the key {key} will not be readable");
        }

        let data = DataDir::new(&config.data_dir(), None)?;
        ensure!(
            data.contents()? == Contents::Nothing,
            "this machine is not blank: {} holds an etcd member; move it away first",
            data.path().display()
        );
        let old_members =
            restore::by_name(new_cluster::peers(&db::members_of(&backup.keyspace.0)?, &names));
        for peer in &old_members {
            ensure!(
                restore::answers(peer).await != Some(true),
                "the old member {peer} still runs, so there would be two control planes; stop it, or use `etcd-snapshotd cluster restore` there"
            );
        }
        Ok(Self { backup, config, files, old_members, manifests })
    }

    pub async fn run(mut self, settings: &Settings) -> anyhow::Result<Rebuilt> {
        let file = settings.state_dir.join("rebuild/kubeadm.yaml");
        durable::write(&file, self.config.text().as_bytes())?;
        kubeadm::init(&["phase", "preflight"], &file).await.context("nothing was changed")?;
        let skipped = self.config.phases_to_skip();
        let manifests = std::mem::take(&mut self.manifests);
        let work = async {
            let (local, membership, revision) = self.restore(&file).await?;
            kubeadm::init(&["--skip-token-print", "--skip-phases", skipped], &file).await?;
            let cluster_id = format!("{:x}", membership.cluster_id());
            let member =
                etcd::pick(&restore::own_member(settings, &local), etcd::Freshness::AllowStale)
                    .await?;
            ensure!(member.cluster_id() == cluster_id, "etcd does not run on the restored data");
            Ok(Rebuilt {
                name: local.name.unwrap_or_default(),
                cluster_id,
                revision,
                lost_flags: manifests.lost_flags(),
            })
        };
        Box::pin(work).await.map_err(|error| anyhow::anyhow!("{error:#}; {START_AGAIN}"))
    }

    /// Puts the files and the data in place, for the member that kubeadm will start.
    async fn restore(self, config: &Path) -> anyhow::Result<(LocalEtcd, Membership, u64)> {
        self.files.write()?;
        self.config.needed_folders().iter().try_for_each(|folder| durable::create_dir(folder))?;
        kubeadm::init(&["phase", "certs", "all"], config).await?;

        // The manifest says exactly which member kubeadm will start. It must not run before its data is there.
        services::stop_the_kubelet().await?;
        kubeadm::init(&["phase", "etcd", "local"], config).await?;
        let local = node::discover();
        let (manifest, _) =
            api_server::pod(Component::Etcd).context("kubeadm wrote no manifest for etcd")?;
        durable::remove(&manifest)?;
        let (name, folder) = local
            .name
            .clone()
            .zip(local.data_dir.clone())
            .context("kubeadm's etcd has no name or folder")?;
        let target = DataDir::new(&folder, local.wal_dir.as_deref())?;
        let peers = local.peer_urls.iter().map(|url| (name.clone(), url.clone()));
        let membership =
            Membership::new(peers, &new_cluster::fresh_token()).map_err(anyhow::Error::msg)?;

        let OpenKeyspace { keyspace, revision, resolved } = self.backup;
        info!("restoring {} to {}", resolved.with_its_end(), folder.display());
        let bump = new_cluster::bump_above(revision, resolved.highest_revision(None).await);
        blocking(move || {
            let revision = install(&keyspace.0, &target, &membership, bump)?;
            Ok((local, membership, revision))
        })
        .await
    }
}

/// Makes the one member of `membership` from a copy of `backup`, and returns its revision.
fn install(
    mut backup: &File,
    target: &DataDir,
    membership: &Membership,
    bump: u64,
) -> anyhow::Result<u64> {
    let member = membership.members().first().context("kubeadm's etcd has no peer URL")?;
    let folder = StagingDir::new(target)?;
    let mut database = folder.database()?;
    Reserve::Bytes(0).admit(&database, target.path(), backup.metadata()?.len())?;
    backup
        .rewind()
        .and_then(|()| io::copy(&mut backup, &mut database))
        .cannot("write in", target.path())?;
    let reset = db::reset(&database, membership, bump).context("cannot prepare its database")?;
    folder.write_raft_files(membership, member)?;
    folder.install(Replace::Never)?;
    Ok(reset.revision)
}
