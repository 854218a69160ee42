//! The servers, and the commands that are measured against them.

use std::path::{Path, PathBuf};
use std::process::Command;

use etcd_client::{Client, Txn, TxnOp};
use futures::{StreamExt, TryStreamExt};

use crate::lab::{self, Etcd, Minio, Node, RUNTIME, Version, minio};
use crate::measure::{self, Contender};
use crate::objects::{Generator, Object};

/// etcd's default limit.
const PUTS_IN_A_TRANSACTION: usize = 128;
const TRANSACTIONS_AT_ONCE: usize = 4;

pub struct Rig {
    pub etcd: Etcd,
    pub minio: Minio,
    pub rounds: u8,
    /// Holds every contender's configuration and output.
    pub node: Node,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Upload {
    No,
    ToMinio,
}

impl Rig {
    pub fn start(rounds: u8) -> Self {
        lab::output_of(
            Command::new(lab::repository("tests/install-servers")).args(["peers", "mc"]),
        );
        let mut etcd = Etcd::plan(Version::V3_5, 1);
        let as_in_production = ["--unsafe-no-fsync=false", "--quota-backend-bytes=100000000000"];
        etcd.members[0].flags.extend(as_in_production.map(str::to_owned));
        let etcd = etcd.boot();
        Self { node: Node::new(etcd.url(), ""), etcd, minio: Minio::start(), rounds }
    }

    pub fn load(&mut self, snapshot: &Path) {
        self.etcd.restore_with_etcdutl(0, snapshot, &[]);
        self.etcd.restart(0);
    }

    pub fn grow_to(&mut self, size: u64, generator: &mut Generator) {
        while let missing @ 1.. = size.saturating_sub(self.size()) {
            // A workload takes under 128 KiB in the file, so this closes in from below.
            let workloads = (0..missing.div_ceil(128 << 10)).flat_map(|_| generator.workload());
            self.put(workloads);
        }
        self.settle();
    }

    /// A restart commits everything, and drops the raft log that etcd keeps in memory.
    pub fn settle(&mut self) {
        self.etcd.ctl("defrag --command-timeout=10m");
        self.etcd.restart(0);
    }

    pub fn put(&self, objects: impl Iterator<Item = Object>) {
        RUNTIME.block_on(async {
            let client = self.client().await;
            let puts = objects.map(|(key, value)| TxnOp::put(key, value, None));
            let send =
                async |puts| client.kv_client().txn(Txn::new().and_then(puts)).await.map(drop);
            let sent = futures::stream::iter(puts).chunks(PUTS_IN_A_TRANSACTION).map(send);
            sent.buffered(TRANSACTIONS_AT_ONCE).try_collect::<()>().await.unwrap();
        });
    }

    pub async fn client(&self) -> Client {
        Client::connect([self.etcd.url()], None).await.unwrap()
    }

    pub fn size(&self) -> u64 {
        self.etcd.json("endpoint status")[0]["Status"]["dbSize"].as_u64().unwrap()
    }

    pub fn title(&self, what: &str) -> String {
        format!("{what}, {:.0} MiB", measure::mebibytes(self.size()))
    }

    /// Where contenders write.
    pub fn folder(&self) -> PathBuf {
        self.node.path("out")
    }

    pub fn contender(&self, name: &str, steps: impl IntoIterator<Item = Command>) -> Contender {
        Contender::new(name, self.folder(), steps)
    }

    /// Our binary with `arguments`, and a job `bench` that has `job` for its keys.
    pub fn ours(&self, job: &str, upload: Upload, arguments: &str) -> Command {
        let store = if upload == Upload::ToMinio { self.minio.store() } else { String::new() };
        let config = self.node.path(&format!("{:x}.toml", rand::random::<u64>()));
        let top = "node_name = 'cp-1'\ncluster_name = 'prod'\nstate_dir = 'out'";
        let etcd = format!("[etcd]\nendpoints = '{}'", self.etcd.url());
        let text = format!("{top}\n{etcd}\n{store}\n[jobs.bench]\nkeep = 1\n{job}");
        std::fs::write(&config, text).unwrap();
        let mut command = self.node.command(arguments);
        command.env("ETCD_SNAPSHOTD_CONFIG", config);
        command
    }

    pub fn save(&self, compression: &str, upload: Upload) -> Contender {
        let job = format!("compression = '{compression}'");
        let with = if upload == Upload::ToMinio { ", with upload" } else { "" };
        let save = self.ours(&job, upload, "save --job bench");
        self.contender(&format!("`save`, {compression}{with}"), [save])
    }

    /// A stock tool, run in the node's folder. Arguments are split at spaces.
    pub fn tool(&self, package: &str, line: &str) -> Command {
        let (name, arguments) = line.split_once(' ').unwrap();
        let mut command = lab::program(package, name);
        command.current_dir(self.node.dir.path()).args(arguments.split(' '));
        command
    }

    pub fn etcdctl_save(&self, file: &str) -> Command {
        let line = format!("etcdctl --endpoints {} snapshot save {file}", self.etcd.url());
        self.tool("etcd-3.5", &line)
    }

    pub fn etcdctl(&self) -> Contender {
        self.contender("`etcdctl snapshot save`", [self.etcdctl_save("out/db")])
    }

    pub fn mc_upload(&self, file: &str) -> Command {
        let keys = format!("//{}:{}@", minio::ACCESS_KEY, minio::SECRET_KEY);
        let mut copy =
            self.tool("mc", &format!("mc --config-dir mc --quiet cp {file} lab/backups/"));
        copy.env("MC_HOST_lab", self.minio.url.replace("//", &keys));
        copy.env("HOME", self.node.dir.path()).env("MC_UPDATE", "off");
        copy
    }
}
