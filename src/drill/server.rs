//! The etcd of a drill. It has no peer and no port, only sockets in a folder that nobody else can enter.

use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, anyhow};
use tracing::debug;

use super::scratch::Scratch;
use crate::etcd::Trial;
use crate::sys::program::{Program, Running};
use crate::sys::text;

pub const NAME: &str = "drill";
pub const DATA_DIR: &str = "data";
pub const PEER_URL: &str = "unix://127.0.0.1:0";
/// etcd sets aside two WAL files of 64 MB, and grows its database in steps of 16 MiB.
pub const ROOM: u64 = 160 << 20;
const SOCKET: &str = "client:0";
/// For booting and answering. etcd reads its whole database twice in that time.
const TIMEOUT: Duration = Duration::from_mins(15);
const POLL: Duration = Duration::from_millis(50);

/// The private etcd process of a drill.
pub struct Server(Running);

impl Server {
    pub fn start(etcd: &Path, scratch: &Scratch, database_size: u64) -> anyhow::Result<Self> {
        let flags = [
            format!("--name={NAME}"),
            format!("--data-dir={DATA_DIR}"),
            format!("--listen-client-urls=unix://{SOCKET}"),
            format!("--advertise-client-urls=unix://{SOCKET}"),
            format!("--listen-peer-urls={PEER_URL}"),
            format!("--initial-advertise-peer-urls={PEER_URL}"),
            format!("--initial-cluster={NAME}={PEER_URL}"),
            format!("--quota-backend-bytes={}", database_size + (2 << 30)),
            "--enable-grpc-gateway=false".to_owned(),
            "--logger=zap".to_owned(),
        ];
        // etcd 3.4 refuses to start on ARM without this.
        let on_arm = cfg!(target_arch = "aarch64").then_some(("ETCD_UNSUPPORTED_ARCH", "arm64"));
        let program = Program::tied_to_us(etcd, flags, scratch.path());
        Ok(Self(program.start(on_arm, Stdio::null(), Stdio::null())?.called(etcd)))
    }

    pub async fn ready(&mut self, scratch: &Scratch) -> anyhow::Result<Trial> {
        let serving = async {
            loop {
                match Trial::connect(scratch.short_path().join(SOCKET)).await {
                    Ok(trial) => return trial,
                    Err(_) => tokio::time::sleep(POLL).await,
                }
            }
        };
        tokio::select! {
            trial = serving => Ok(trial),
            ended = self.0.finish() => {
                Err(ended.err().unwrap_or_else(|| self.0.failure("ended"))).context("etcd did not boot")
            }
        }
    }

    /// Returns once it is gone, so that it writes nothing while its folder is removed.
    pub async fn stop(mut self) {
        self.0.kill();
        if let Err(ended) = self.0.finish().await {
            debug!("{ended}");
        }
    }
}

pub async fn within_time(work: impl Future<Output = anyhow::Result<()>>) -> anyhow::Result<()> {
    let too_slow = |_| anyhow!("etcd did not start and answer within {}", text::duration(TIMEOUT));
    tokio::time::timeout(TIMEOUT, work).await.map_err(too_slow)?
}
