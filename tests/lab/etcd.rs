//! Real etcd clusters.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

use super::{Pki, Process, RUNTIME, free_port, noise, output_of, program, wait_until};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Version {
    V3_4,
    V3_5,
    /// Debian forky's, which has the newer rules for logins and for adding members.
    V3_5_30,
}

impl Version {
    /// Those that every test of a version's behaviour runs on. `versions.rs` covers 3.5.30.
    pub const ALL: [Self; 2] = [Self::V3_4, Self::V3_5];

    pub fn binary(self) -> String {
        program(self.package(), "etcd").get_program().to_str().unwrap().to_owned()
    }

    pub fn number(self) -> &'static str {
        if self == Self::V3_4 { "3.4" } else { "3.5" }
    }

    fn package(self) -> &'static str {
        match self {
            Self::V3_4 => "etcd-3.4",
            Self::V3_5 => "etcd-3.5",
            Self::V3_5_30 => "etcd-3.5.30",
        }
    }
}

pub struct Member {
    pub name: String,
    pub url: String,
    pub peer_url: String,
    pub data_dir: PathBuf,
    /// After the common ones, so they can replace them.
    pub flags: Vec<String>,
    process: Option<Process>,
}

pub struct Etcd {
    pub members: Vec<Member>,
    pub version: Version,
    /// What `etcdctl` needs to get in.
    pub client_flags: Vec<String>,
    pub dir: TempDir,
}

impl Etcd {
    pub fn start() -> Self {
        Self::cluster(Version::V3_5, 1)
    }

    pub fn cluster(version: Version, size: usize) -> Self {
        Self::plan(version, size).boot()
    }

    /// A cluster that is not running yet.
    pub fn plan(version: Version, size: usize) -> Self {
        let mut etcd = Self {
            members: Vec::new(),
            version,
            client_flags: Vec::new(),
            dir: tempfile::tempdir().unwrap(),
        };
        (0..size).for_each(|_| etcd.plan_member());
        etcd
    }

    pub fn plan_member(&mut self) {
        let name = format!("m{}", self.members.len());
        let [url, peer_url] = [(); 2].map(|()| format!("http://127.0.0.1:{}", free_port()));
        let data_dir = self.dir.path().join(&name);
        self.members.push(Member {
            name,
            url,
            peer_url,
            data_dir,
            flags: Vec::new(),
            process: None,
        });
    }

    pub fn with_tls(mut self, pki: &Pki) -> Self {
        let flags = |pairs: [(&str, &str); 3]| {
            pairs.map(|(flag, file)| format!("--{flag}={}", pki.file(file)))
        };
        for member in &mut self.members {
            member.url = member.url.replace("http:", "https:").replace("unix:", "unixs:");
            member.flags.extend(flags([
                ("trusted-ca-file", "ca.crt"),
                ("cert-file", "server.crt"),
                ("key-file", "server.key"),
            ]));
            member.flags.push("--client-cert-auth".to_owned());
        }
        self.client_flags.extend(flags([
            ("cacert", "ca.crt"),
            ("cert", "client.crt"),
            ("key", "client.key"),
        ]));
        self
    }

    pub fn boot(mut self) -> Self {
        self.start_all();
        self
    }

    pub fn start_all(&mut self) {
        (0..self.members.len()).for_each(|member| self.launch(member));
        (0..self.members.len()).for_each(|member| self.wait_for(member));
    }

    pub fn initial_cluster(&self) -> String {
        self.members
            .iter()
            .map(|member| format!("{}={}", member.name, member.peer_url))
            .collect::<Vec<_>>()
            .join(",")
    }

    pub fn launch(&mut self, index: usize) {
        let member = &self.members[index];
        let mut command = program(self.version.package(), "etcd");
        command
            .current_dir(self.dir.path())
            .args(["--name", &member.name, "--data-dir", member.data_dir.to_str().unwrap()])
            .args(["--listen-client-urls", &member.url, "--advertise-client-urls", &member.url])
            .args([
                "--listen-peer-urls",
                &member.peer_url,
                "--initial-advertise-peer-urls",
                &member.peer_url,
            ])
            .args(["--initial-cluster", &self.initial_cluster()])
            .args([
                "--logger=zap",
                "--unsafe-no-fsync",
                "--bcrypt-cost=4",
                "--quota-backend-bytes=8000000000",
            ])
            .args(&member.flags);
        let log = self.dir.path().join(format!("{}.log", member.name));
        self.members[index].process = Some(Process::spawn(&mut command, log));
    }

    pub fn wait_for(&self, member: usize) {
        let mut health = self.etcdctl(member);
        health.args(["--dial-timeout=300ms", "--command-timeout=1s", "get", "health"]);
        wait_until("etcd to serve", || health.output().unwrap().status.success());
    }

    pub fn stop(&mut self, member: usize) {
        self.members[member].process = None;
    }

    pub fn stop_all(&mut self) {
        (0..self.members.len()).for_each(|member| self.stop(member));
    }

    pub fn restart(&mut self, member: usize) {
        self.stop(member);
        self.launch(member);
        self.wait_for(member);
    }

    pub fn url(&self) -> &str {
        &self.members[0].url
    }

    pub fn etcdctl(&self, member: usize) -> Command {
        let mut command = program("etcd-3.5", "etcdctl");
        command
            .current_dir(self.dir.path())
            .args(["--endpoints", &self.members[member].url])
            .args(&self.client_flags);
        command
    }

    /// Runs `etcdctl` on the first member. Arguments are split at spaces.
    #[track_caller]
    pub fn ctl(&self, arguments: &str) -> String {
        String::from_utf8(output_of(
            self.etcdctl(0).arg("--command-timeout=30s").args(arguments.split(' ')),
        ))
        .unwrap()
    }

    #[track_caller]
    pub fn json(&self, arguments: &str) -> Value {
        serde_json::from_str(&self.ctl(&format!("{arguments} -w json"))).unwrap()
    }

    pub fn revision(&self) -> u64 {
        self.json("get health")["header"]["revision"].as_u64().unwrap()
    }

    /// Every key with its value, revisions and lease.
    pub fn keys(&self, member: usize) -> Value {
        let json = output_of(self.etcdctl(member).args(["get", "", "--from-key", "-w", "json"]));
        serde_json::from_slice::<Value>(&json).unwrap()["kvs"].take()
    }

    pub fn hash(&self, member: usize) -> Value {
        self.wait_for(member);
        let json = output_of(self.etcdctl(member).args(["endpoint", "hashkv", "-w", "json"]));
        serde_json::from_slice::<Value>(&json).unwrap()[0]["HashKV"]["hash"].take()
    }

    /// The first member's hash of its keys up to a revision.
    pub fn hash_at(&self, revision: u64) -> Value {
        self.json(&format!("endpoint hashkv --rev {revision}"))[0]["HashKV"]["hash"].take()
    }

    /// The flags that restore a member into its own data directory.
    pub fn restore_flags(&self, member: usize) -> String {
        let Member { name, peer_url, data_dir, .. } = &self.members[member];
        let (data_dir, cluster) = (data_dir.display(), self.initial_cluster());
        format!(
            "--data-dir {data_dir} --name {name} --initial-cluster {cluster} --initial-advertise-peer-urls {peer_url}"
        )
    }

    /// Whether etcd ends by itself, instead of serving.
    pub fn refuses_to_start(&mut self, member: usize) -> bool {
        self.launch(member);
        let mut health = self.etcdctl(member);
        health.args(["--dial-timeout=300ms", "--command-timeout=1s", "get", "health"]);
        let process = self.members[member].process.as_mut().unwrap();
        super::wait_for("etcd to serve or end", || match process.child.try_wait().unwrap() {
            Some(_) => Some(true),
            None => health.output().unwrap().status.success().then_some(false),
        })
    }

    pub fn client(&self, member: usize) -> etcd_client::Client {
        RUNTIME.block_on(etcd_client::Client::connect([&self.members[member].url], None)).unwrap()
    }

    /// Returns its revision.
    pub fn put(&self, key: impl Into<Vec<u8>>, value: impl Into<Vec<u8>>) -> u64 {
        let put = RUNTIME.block_on(self.client(0).put(key, value, None)).unwrap();
        put.header().unwrap().revision().unsigned_abs()
    }

    /// Writes `count` values under `/fill/`.
    pub fn fill(&self, count: usize, value: impl Fn(usize) -> Vec<u8>) {
        RUNTIME.block_on(async {
            let mut client = etcd_client::Client::connect([self.url()], None).await.unwrap();
            for number in 0..count {
                client.put(format!("/fill/{number}"), value(number), None).await.unwrap();
            }
        });
    }

    pub fn fill_with_noise(&self, mebibytes: usize) {
        self.fill(mebibytes, |number| noise(1 << 20, number as u64));
        // Free pages hold old copies of the values, and how many depends on when etcd commits.
        self.ctl("defrag");
    }

    pub fn enable_auth(&mut self, password: &str) {
        for step in [
            &format!("user add root:{password}"),
            "role add root",
            "user grant-role root root",
            "auth enable",
        ] {
            self.ctl(step);
        }
        self.client_flags.push(format!("--user=root:{password}"));
    }

    /// Adds a running learner, and returns its index.
    pub fn add_learner(&mut self) -> usize {
        self.plan_member();
        let index = self.members.len() - 1;
        let Member { name, peer_url, .. } = &self.members[index];
        let mut add = self.etcdctl(0);
        add.args(["member", "add", name, "--learner", "--peer-urls", peer_url]);
        wait_until("etcd to accept a member", || add.output().unwrap().status.success());
        self.members[index].flags.push("--initial-cluster-state=existing".to_owned());
        self.launch(index);
        let mut status = self.etcdctl(index);
        status.args(["--dial-timeout=300ms", "--command-timeout=1s", "endpoint", "status"]);
        wait_until("the learner to answer", || status.output().unwrap().status.success());
        index
    }

    /// Replaces a member's data with what stock `etcdutl` makes of `snapshot`.
    pub fn restore_with_etcdutl(&mut self, member: usize, snapshot: &Path, flags: &[&str]) {
        self.stop(member);
        fs::remove_dir_all(&self.members[member].data_dir).ok();
        let mut restore = program("etcd-3.5", "etcdutl");
        restore.args(["snapshot", "restore"]).arg(snapshot).args(flags);
        output_of(restore.args(self.restore_flags(member).split(' ')));
    }
}

/// The first of the member's own metrics whose line starts with `start`.
pub fn counter(url: &str, start: &str) -> u64 {
    metric(url, start).parse().unwrap()
}

/// The same for a metric that is not a whole number.
pub fn gauge(url: &str, start: &str) -> f64 {
    metric(url, start).parse().unwrap()
}

fn metric(url: &str, start: &str) -> String {
    // By hand, so that a proxy's rule can call it from inside the runtime.
    let mut connection = std::net::TcpStream::connect(url.trim_start_matches("http://")).unwrap();
    std::io::Write::write_all(&mut connection, b"GET /metrics HTTP/1.0\r\n\r\n").unwrap();
    let page = std::io::read_to_string(connection).unwrap();
    let line = page.lines().find(|line| line.starts_with(start)).unwrap();
    line.rsplit(' ').next().unwrap().to_owned()
}
