//! The operator's own ssh, and the agent that it starts on another node.

use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, ChildStdin, ChildStdout, Command};
use tracing::info;

use super::journal::Journal;
use super::link::GREETING;
use super::{Host, VERSION};
use crate::sys::durable::{self, IoContext, if_present};
use crate::sys::text;

/// Long enough to type a password.
const GREETING_TIME: Duration = Duration::from_mins(2);
const DEFAULT: [&str; 6] = ["ssh", "-T", "-o", "ConnectTimeout=15", "-o", "ServerAliveInterval=15"];

/// How to run this program on another node. `None` stands for the default.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Ssh {
    pub command: Option<Vec<String>>,
    pub remote_command: Option<Vec<String>>,
}

/// An agent on another node. Dropping it ends the connection.
pub struct Connection {
    pub input: ChildStdin,
    pub output: BufReader<ChildStdout>,
    _ssh: Child,
}

impl Ssh {
    /// Keeps it for `--resume` and `--undo`. It is not in the plan, which must not be able to run code.
    pub fn remember(&self, state_dir: &Path) -> anyhow::Result<()> {
        Ok(durable::write(
            &Journal::folder(state_dir).join("ssh.json"),
            &serde_json::to_vec(self)?,
        )?)
    }

    /// Fills in what is not set from the last restore that began on this node.
    pub fn or_remembered(self, state_dir: &Path) -> anyhow::Result<Self> {
        let path = Journal::folder(state_dir).join("ssh.json");
        let Some(json) = if_present(std::fs::read(&path)).cannot("read", &path)? else {
            return Ok(self);
        };
        let old: Self = serde_json::from_slice(&json).cannot("read", &path)?;
        Ok(Self {
            command: self.command.or(old.command),
            remote_command: self.remote_command.or(old.remote_command),
        })
    }

    /// ssh stays in our process group, so that it can ask for a password on the terminal.
    pub async fn connect(&self, name: &str, host: &Host) -> anyhow::Result<Connection> {
        let words = self.command.clone().unwrap_or_else(|| DEFAULT.map(str::to_owned).into());
        let (program, options) = words.split_first().context("--ssh names no program")?;
        let own = self.remote_command.clone().unwrap_or_else(|| vec!["etcd-snapshotd".to_owned()]);
        // The remote shell sees only this. Names, paths and data travel on stdin.
        let remote =
            text::shell(own.iter().map(String::as_str).chain(["cluster", "restore", "--serve"]));
        let mut ssh = Command::new(program)
            .args(options)
            .args([host.to_string(), remote])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .kill_on_drop(true)
            .spawn()
            .with_context(|| format!("cannot start {program}"))?;
        let pipes = (ssh.stdin.take(), ssh.stdout.take(), ssh.stderr.take());
        let (Some(input), Some(output), Some(errors)) = pipes else { bail!("ssh has no pipes") };
        let name = name.to_owned();
        let relay = tokio::spawn(async move {
            let mut lines = BufReader::new(errors).split(b'\n');
            while let Ok(Some(line)) = lines.next_segment().await {
                info!(
                    "{}",
                    text::one_line(&format!(
                        "{name}: {}",
                        String::from_utf8_lossy(&line).trim_end()
                    ))
                );
            }
        });

        let mut output = BufReader::new(output);
        let greeting = tokio::time::timeout(GREETING_TIME, version(&mut output)).await;
        let Some(version) = greeting.context("it does not answer")?? else {
            // What ssh or the remote shell said comes before our own error.
            tokio::time::timeout(Duration::from_secs(1), relay).await.ok();
            bail!("ssh failed, or that host has no etcd-snapshotd that knows `cluster restore`");
        };
        ensure!(
            version == VERSION,
            "it has etcd-snapshotd {}, and this is {VERSION}; install the same version on every node",
            text::brief(&version)
        );
        Ok(Connection { input, output, _ssh: ssh })
    }
}

/// Reads up to the agent's greeting, past whatever a login script prints.
async fn version(output: &mut BufReader<ChildStdout>) -> std::io::Result<Option<String>> {
    let mut lines = output.split(b'\n');
    while let Some(line) = lines.next_segment().await? {
        if let Some((_, version)) = String::from_utf8_lossy(&line).split_once(GREETING) {
            return Ok(Some(version.trim().to_owned()));
        }
    }
    Ok(None)
}
