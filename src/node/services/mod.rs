//! Stops the control plane on this machine so that not even a reboot starts it, and starts it again.
//!
//! Every operation can be repeated. Another init system needs a file here, a variant of
//! [`Manager`], and its detection in `discovery`.

mod pod;
mod processes;
mod systemd;

use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep};

use self::pod::{KUBELET, Pod};
use self::systemd::Unit;
use super::Manager;
use crate::db::data_dir::DataDir;
use crate::sys::durable::Lock;

/// A process looks ended before its last thread has let go of its files, so etcd's lock is given this long.
const LOCK_RELEASE: Duration = Duration::from_secs(10);

/// A program of the control plane.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Component {
    Etcd,
    KubeApiserver,
    KubeControllerManager,
    KubeScheduler,
}

impl Component {
    pub const ALL: [Self; 4] =
        [Self::Etcd, Self::KubeApiserver, Self::KubeControllerManager, Self::KubeScheduler];
    /// The API server, and the programs that cache what it told them.
    const KUBERNETES: [Self; 3] =
        [Self::KubeApiserver, Self::KubeControllerManager, Self::KubeScheduler];

    /// The name of its program, its unit and its manifest.
    pub fn name(self) -> &'static str {
        match self {
            Self::Etcd => "etcd",
            Self::KubeApiserver => "kube-apiserver",
            Self::KubeControllerManager => "kube-controller-manager",
            Self::KubeScheduler => "kube-scheduler",
        }
    }

    pub(super) fn unit(self) -> String {
        format!("{}.service", self.name())
    }

    pub(super) fn manifest_in(self, folder: &str) -> PathBuf {
        Path::new(folder).join(self.name()).with_extension("yaml")
    }
}

/// The services that are stopped and started together.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Tier {
    Kubernetes,
    Etcd,
}

/// Which services to start.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Start {
    /// Also those that somebody had stopped by hand.
    All,
    /// Only those that ran when they were found.
    AsBefore,
}

/// The control plane's services on this machine, as they were when they were found.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Services {
    units: Vec<Unit>,
    pods: Vec<Pod>,
}

impl Services {
    /// Finds them. `etcd` is what runs this machine's member, if it has one.
    pub async fn find(etcd: Option<Manager>) -> anyhow::Result<Self> {
        let mut services = Self::default();
        match etcd {
            Some(Manager::Kubelet) => services.pods.extend(Pod::find(Component::Etcd)),
            Some(Manager::Systemd) => services.units.extend(Unit::find(Component::Etcd).await?),
            Some(Manager::Rancher(service)) => anyhow::bail!(
                "{service} manages this etcd itself, so follow the runbook for k3s and RKE2"
            ),
            Some(Manager::Unknown) | None => {}
        }
        anyhow::ensure!(
            etcd.is_none() || services.has(Tier::Etcd),
            "neither a static pod nor etcd.service is known to start this etcd, so follow the runbook's manual steps"
        );
        for component in Component::KUBERNETES {
            services.pods.extend(Pod::find(component));
            services.units.extend(Unit::find(component).await?);
        }
        if !services.pods.is_empty() {
            systemd::check_it_exists(KUBELET).await?;
        }
        Ok(services)
    }

    pub fn has(&self, tier: Tier) -> bool {
        self.units(tier).next().is_some() || self.pods(tier).next().is_some()
    }

    fn units(&self, tier: Tier) -> impl Iterator<Item = &Unit> {
        self.units.iter().filter(move |unit| tier.has(unit.component))
    }

    fn pods(&self, tier: Tier) -> impl Iterator<Item = &Pod> {
        self.pods.iter().filter(move |pod| tier.has(pod.component))
    }

    /// Stops a tier, and keeps it stopped until [`Self::start`]. `data` is etcd's.
    pub async fn stop(&self, tier: Tier, data: Option<&DataDir>) -> anyhow::Result<()> {
        systemd::stop(&self.units(tier).collect::<Vec<_>>()).await?;
        self.stop_pods(tier, data).await?;
        if let Some(data) = data.filter(|_| tier == Tier::Etcd) {
            let deadline = Instant::now() + LOCK_RELEASE;
            while data.is_in_use()? && Instant::now() < deadline {
                sleep(Lock::POLL).await;
            }
        }
        Ok(())
    }

    async fn stop_pods(&self, tier: Tier, data: Option<&DataDir>) -> anyhow::Result<()> {
        let pods: Vec<_> = self.pods(tier).collect();
        if pods.is_empty() {
            return Ok(());
        }
        pods.iter().try_for_each(|pod| pod.hold())?;
        // The kubelet takes half a minute to end a pod, and may restart it in that time.
        stop_the_kubelet().await?;
        let names: Vec<_> = pods.iter().map(|pod| pod.component.name()).collect();
        match (tier, data) {
            (Tier::Kubernetes, _) => processes::end(&names, None).await,
            (Tier::Etcd, Some(data)) => processes::end(&names, Some(&data.database())).await,
            (Tier::Etcd, None) => Ok(()),
        }
    }

    /// Lets a tier run again. It does not wait, since etcd is ready only once it has a quorum.
    pub async fn start(&self, tier: Tier, which: Start) -> anyhow::Result<()> {
        systemd::start(&self.units(tier).collect::<Vec<_>>(), which).await?;
        self.pods(tier).try_for_each(|pod| pod.release(which))?;
        if self.pods(tier).next().is_some() {
            systemd::systemctl(&["start", "--no-block", KUBELET]).await?;
        }
        Ok(())
    }
}

impl Tier {
    fn has(self, component: Component) -> bool {
        (component == Component::Etcd) == (self == Self::Etcd)
    }
}

/// Stops the kubelet itself. Its containers keep running.
pub async fn stop_the_kubelet() -> anyhow::Result<()> {
    systemd::systemctl(&["stop", KUBELET]).await.map(drop)
}

/// The files that keep services stopped now.
pub fn holds() -> Vec<PathBuf> {
    let files = Component::ALL.into_iter().flat_map(|one| [pod::held(one), systemd::drop_in(one)]);
    files.filter(|file| file.exists()).collect()
}
