//! A machine with a configuration file, on which the real binary runs.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};

use serde_json::Value;
use tempfile::TempDir;

use super::{Daemon, minio, output_of, program};

pub const BINARY: &str = env!("CARGO_BIN_EXE_etcd-snapshotd");

pub struct Node {
    pub dir: TempDir,
    pub name: String,
    pub endpoints: Vec<String>,
    /// Top-level keys.
    pub top: String,
    pub env: Vec<(String, String)>,
    pub binary: String,
}

impl Node {
    /// `config` follows the `endpoints` line of `[etcd]`.
    pub fn new(endpoint: &str, config: &str) -> Self {
        Self::named("cp-1", endpoint, config)
    }

    pub fn named(name: &str, endpoint: &str, config: &str) -> Self {
        let node = Self {
            dir: tempfile::tempdir().unwrap(),
            name: name.to_owned(),
            endpoints: vec![endpoint.to_owned()],
            top: "cluster_name = 'prod'\nmin_free_space = '1MiB'".to_owned(),
            env: Vec::new(),
            binary: BINARY.to_owned(),
        };
        node.configure(config);
        node
    }

    /// A node whose etcd is down.
    pub fn without_etcd(config: &str) -> Self {
        Self::new("unix://no-etcd.sock", config)
    }

    pub fn configure(&self, config: &str) {
        let Self { name, endpoints, top, .. } = self;
        self.write_config(format!("node_name = '{name}'\nstate_dir = 'state'\n{top}\n[etcd]\nendpoints = {endpoints:?}\n{config}"));
    }

    pub fn write_config(&self, whole: impl AsRef<[u8]>) {
        fs::write(self.path("config.toml"), whole).unwrap();
    }

    pub fn set_env(&mut self, name: &str, value: impl Into<String>) {
        self.env.push((name.to_owned(), value.into()));
    }

    /// Its wall clock then follows [`Self::set_clock`].
    pub fn with_a_clock(mut self) -> Self {
        self.set_env("LD_PRELOAD", super::libfaketime().to_str().unwrap());
        self.set_env("FAKETIME_TIMESTAMP_FILE", self.path("clock").to_str().unwrap());
        for flag in ["FAKETIME_NO_CACHE", "DONT_FAKE_MONOTONIC", "NO_FAKE_STAT"] {
            self.set_env(flag, "1");
        }
        self.set_clock(0);
        self
    }

    /// In seconds from the true time.
    pub fn set_clock(&self, offset: i64) {
        fs::write(self.path("clock.new"), format!("{offset:+}")).unwrap();
        fs::rename(self.path("clock.new"), self.path("clock")).unwrap();
    }

    pub fn path(&self, relative: &str) -> PathBuf {
        self.dir.path().join(relative)
    }

    pub fn snapshot(&self, name: &str) -> PathBuf {
        self.path("state/snapshots").join(name)
    }

    pub fn manifest(&self, name: &str) -> PathBuf {
        self.snapshot(&format!(".manifests/{name}.json"))
    }

    /// `program` with this node's environment and nothing of ours. The dummy keys keep the client
    /// from looking for a cloud's metadata service.
    pub fn environment(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.env_clear().current_dir(self.dir.path()).stdin(Stdio::null());
        command.envs([
            ("AWS_ACCESS_KEY_ID", "unused"),
            ("AWS_SECRET_ACCESS_KEY", "unused"),
            ("AWS_EC2_METADATA_DISABLED", "true"),
            ("ALIBABA_CLOUD_ECS_METADATA_DISABLED", "true"),
        ]);
        command.env("HOME", self.dir.path());
        // No test's server has a public certificate, and parsing the system's CAs takes time.
        command.env("SSL_CERT_FILE", "/dev/null");
        command.env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin").env("TZ", "UTC");
        command
            .env("ETCD_SNAPSHOTD_CONFIG", self.path("config.toml"))
            .envs(self.env.iter().cloned());
        command
    }

    /// Arguments are split at spaces.
    pub fn command(&self, arguments: &str) -> Command {
        let mut command = self.environment(&self.binary);
        command.args(arguments.split(' '));
        command
    }

    /// Runs `script` with a private view of the mounts. `"$0"` is the binary.
    pub fn with_own_mounts(&self, script: &str) -> Command {
        let mut command = self.environment("unshare");
        command.args(["--map-root-user", "--mount", "sh", "-ec", script, &self.binary]);
        command
    }

    #[track_caller]
    pub fn run(&self, arguments: &str) -> Ran {
        let ran = Ran::from(self.command(arguments).output().unwrap());
        let has = |words: &[&str]| arguments.split(' ').any(|word| words.contains(&word));
        let is_narrow = has(&["status", "list", "doctor", "prune", "diff", "report"])
            && !has(&["--wide", "--json", "--values", "--patch"]);
        if is_narrow { ran.fits_80_columns() } else { ran }
    }

    #[track_caller]
    pub fn ok(&self, arguments: &str) -> Ran {
        self.run(arguments).exits(0)
    }

    /// Saves, and returns the snapshot's name.
    #[track_caller]
    pub fn save(&self, arguments: &str) -> String {
        self.ok(format!("save --json {arguments}").trim()).name()
    }

    #[track_caller]
    pub fn save_times(&self, count: usize, arguments: &str) -> Vec<String> {
        (0..count).map(|_| self.save(arguments)).collect()
    }

    /// Copies a local snapshot and its manifest to other times, and returns the new names.
    pub fn plant(&self, model: &str, offsets: impl IntoIterator<Item = i64>) -> Vec<String> {
        let manifest = fs::read_to_string(self.manifest(model)).unwrap();
        let copy = |offset: i64| {
            let name =
                model.replace(&seconds(model).to_string(), &(seconds(model) + offset).to_string());
            fs::write(self.manifest(&name), manifest.replace(model, &name)).unwrap();
            fs::copy(self.snapshot(model), self.snapshot(&name)).unwrap();
            name
        };
        offsets.into_iter().map(copy).collect()
    }

    /// Has the stock `age-keygen` write a private key to `file`, and returns the public one.
    pub fn new_key(&self, file: &str) -> String {
        output_of(program("tools", "age-keygen").arg("-o").arg(self.path(file)));
        let public = output_of(program("tools", "age-keygen").arg("-y").arg(self.path(file)));
        String::from_utf8(public).unwrap().trim().to_owned()
    }

    /// The value of one series in the textfile `metrics.prom`.
    #[track_caller]
    pub fn metric(&self, series: &str) -> f64 {
        let (metrics, series) = (
            fs::read_to_string(self.path("metrics.prom")).unwrap(),
            format!("etcd_snapshotd_{series} "),
        );
        metrics
            .lines()
            .find_map(|line| line.strip_prefix(&series))
            .expect(&metrics)
            .parse()
            .unwrap()
    }

    /// Waits until the daemon says that `store` has the change log up to `revision`.
    #[track_caller]
    pub fn wait_for_log_in(&self, store: &str, revision: u64) {
        super::wait_until("the change log", || {
            self.logged(store)["revision"].as_u64() >= Some(revision)
        });
    }

    /// The `revision` that `store` has, and `at` which time.
    pub fn logged(&self, store: &str) -> Value {
        let json = fs::read(self.path("state/changelog.json")).unwrap_or_default();
        serde_json::from_slice::<Value>(&json).unwrap_or_default()["stores"][store]["reached"]
            .clone()
    }

    pub fn daemon(&self) -> Daemon {
        Daemon::start(self, self.daemon_command(""))
    }

    /// The daemon under a watchdog, as systemd starts it. A `mounts` script runs first, if given.
    pub fn daemon_command(&self, mounts: &str) -> Command {
        let script = format!("{mounts}\nWATCHDOG_USEC=600000 WATCHDOG_PID=$$ exec \"$0\" run");
        if mounts.is_empty() { self.shell(&script) } else { self.with_own_mounts(&script) }
    }

    /// `"$0"` is the binary.
    pub fn shell(&self, script: &str) -> Command {
        let mut command = self.environment("sh");
        command.args(["-ec", script, &self.binary]);
        command
    }

    /// The names that `list` gives for one store and status.
    pub fn listed(&self, store: &str, status: &str) -> Vec<String> {
        names(&self.run("list --json").json(), store, status)
    }

    /// The same from `index.json`, without running anything.
    pub fn indexed(&self, store: &str, status: &str) -> Vec<String> {
        names(&self.index()["records"], store, status)
    }

    pub fn status(&self) -> Value {
        self.run("status --json").json()
    }

    /// What `status` says of the first job in `store`.
    pub fn health_in(&self, store: &str) -> Value {
        let status = self.status();
        let mut stores = status["jobs"][0]["stores"].as_array().unwrap().iter();
        stores.find(|health| health["name"] == store).unwrap().clone()
    }

    pub fn index(&self) -> Value {
        fs::read(self.path("state/index.json"))
            .map_or(Value::Null, |json| serde_json::from_slice(&json).unwrap())
    }

    /// The snapshot folder without its hidden entries.
    pub fn files(&self) -> Vec<String> {
        entries(&self.snapshot("")).into_iter().filter(|name| !name.starts_with('.')).collect()
    }

    /// Whatever the snapshot folder holds beside snapshots, their manifests and the evidence.
    pub fn leftovers(&self) -> Vec<String> {
        let hidden = entries(&self.snapshot("")).into_iter().filter(|name| {
            name.starts_with('.') && ![".manifests", ".evidence"].contains(&name.as_str())
        });
        let manifests = entries(&self.snapshot(".manifests")).into_iter();
        hidden
            .chain(manifests.filter(|name| !self.snapshot(name.trim_end_matches(".json")).exists()))
            .collect()
    }
}

pub fn entries(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).into_iter().flatten();
    let mut names: Vec<_> =
        entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

fn names(records: &Value, store: &str, status: &str) -> Vec<String> {
    let records = records.as_array().into_iter().flatten();
    let chosen = records.filter(|record| record["store"] == store && record["status"] == status);
    chosen.map(|record| record["name"].as_str().unwrap().to_owned()).collect()
}

/// The unix seconds in a snapshot's name.
pub fn seconds(name: &str) -> i64 {
    name.rsplit_once('-').unwrap().1.split('.').next().unwrap().parse().unwrap()
}

/// Every output of every test passes through this.
#[track_caller]
pub fn assert_clean(output: &str) {
    for forbidden in
        ["panicked", minio::SECRET_KEY, minio::ACCESS_KEY, "hunter2", "PRIVATE KEY", "AGE-SECRET"]
    {
        assert!(!output.contains(forbidden), "{forbidden:?} in: {output}");
    }
}

#[derive(Debug)]
pub struct Ran {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl From<Output> for Ran {
    #[track_caller]
    fn from(output: Output) -> Self {
        let [stdout, stderr] =
            [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        assert_clean(&stdout);
        assert_clean(&stderr);
        Self { code: output.status.code(), stdout, stderr }
    }
}

impl Ran {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "\n{}{}", self.stdout, self.stderr);
        self
    }

    /// On stdout or stderr, wherever lines were wrapped.
    pub fn has(&self, text: &str) -> bool {
        let unwrapped = |text: &str| text.split_whitespace().collect::<Vec<_>>().join(" ");
        [&self.stdout, &self.stderr].iter().any(|all| unwrapped(all).contains(&unwrapped(text)))
    }

    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(self.has(text), "no {text:?} in:\n{}{}", self.stdout, self.stderr);
        self
    }

    /// Only a single word may stick out.
    #[track_caller]
    fn fits_80_columns(self) -> Self {
        for line in self.stdout.lines().chain(self.stderr.lines()) {
            let is_whole = !line.trim_end_matches(" \\").trim().contains(' ');
            assert!(line.chars().count() <= 80 || is_whole, "too wide: {line}\n{self:?}");
        }
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}: {self:?}"))
    }

    #[track_caller]
    pub fn name(&self) -> String {
        self.json()["name"].as_str().unwrap().to_owned()
    }
}

/// Every file and folder below `path`, with the files' contents.
pub fn tree(path: &Path) -> Vec<(PathBuf, Option<Vec<u8>>)> {
    let below = entries(path).into_iter().flat_map(|name| tree(&path.join(name)));
    path.exists().then(|| (path.to_owned(), fs::read(path).ok())).into_iter().chain(below).collect()
}
