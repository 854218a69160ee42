//! Runs a program that the operator configured: without a shell, without the daemon's secrets, and
//! so that it can be ended together with everything that it started.

use std::ffi::OsStr;
use std::io;
use std::path::Path;
use std::process::Stdio;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use rustix::io::Errno;
use rustix::process::{Pid, Signal, kill_process_group};
use serde::Serialize;
use tokio::io::AsyncReadExt;
use tokio::process::{Child, ChildStderr, ChildStdin, ChildStdout, Command};
use tokio::task::JoinHandle;
use tracing::warn;

use super::text;

/// All that a program gets of the daemon's environment. A proxy's URL may hold a password.
const INHERITED: [&str; 8] = ["PATH", "HOME", "USER", "LOGNAME", "LANG", "LC_ALL", "TZ", "TMPDIR"];
const STDERR_BYTES: usize = 1024;
const STDERR_LINES: usize = 3;
const BEFORE_OUTPUT: &str = ", saying: ";
/// How long to wait for the end of stderr, which a process that left the group may keep open.
const STDERR_TIMEOUT: Duration = Duration::from_millis(200);

/// A program and its arguments. Never empty.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Program(Vec<String>);

impl Program {
    /// A bare name is looked for in `PATH`, and a relative path starts at `folder`.
    pub fn new(mut words: Vec<String>, folder: &Path) -> Result<Self, String> {
        if words.iter().any(|word| word.contains('\0')) {
            return Err("must not hold a NUL character".to_owned());
        }
        let Some(name) = words.first_mut().filter(|name| !name.trim().is_empty()) else {
            return Err("must start with the program to run".to_owned());
        };
        if name.starts_with('~') {
            return Err("must be written out: `~` is not expanded".to_owned());
        }
        if name.contains('/') {
            *name = folder.join(&name).to_string_lossy().into_owned();
        }
        Ok(Self(words))
    }

    /// A program that runs in `folder`, and dies with this process even if that is killed.
    pub fn tied_to_us(
        program: &Path,
        arguments: impl IntoIterator<Item = String>,
        folder: &Path,
    ) -> Self {
        let [folder, program] = [folder, program].map(|path| path.display().to_string());
        let parent = std::process::id().to_string();
        let words =
            ["/proc/self/exe", "exec-child", &parent, &folder, &program, "--"].map(str::to_owned);
        Self(words.into_iter().chain(arguments).collect())
    }

    /// The program's name. Messages show only this, since the arguments may hold a secret.
    pub fn name(&self) -> &str {
        &self.0[0]
    }

    pub fn arguments(&self) -> &[String] {
        &self.0[1..]
    }

    pub fn map_arguments(&self, change: impl Fn(&str) -> String) -> Self {
        let arguments = self.arguments().iter().map(|argument| change(argument));
        Self([self.name().to_owned()].into_iter().chain(arguments).collect())
    }

    pub fn start(
        &self,
        variables: impl IntoIterator<Item = (impl AsRef<OsStr>, impl AsRef<OsStr>)>,
        stdin: Stdio,
        stdout: Stdio,
    ) -> Result<Running, Failure> {
        let inherited = INHERITED.iter().filter_map(|name| Some((name, std::env::var_os(name)?)));
        let mut child = Command::new(self.name())
            .args(self.arguments())
            .env_clear()
            .envs(inherited)
            .envs(variables)
            .current_dir("/")
            .stdin(stdin)
            .stdout(stdout)
            .stderr(Stdio::piped())
            .process_group(0)
            .spawn()
            .map_err(|error| Failure(format!("cannot start {}: {error}", self.name())))?;
        let tail = Arc::default();
        Ok(Running {
            name: self.name().to_owned(),
            group: child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)),
            stderr_reader: child
                .stderr
                .take()
                .map(|pipe| tokio::spawn(read_stderr(pipe, Arc::clone(&tail)))),
            tail,
            child,
        })
    }
}

/// One line that names the program, what became of it, and the last that it wrote to stderr.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Failure(String);

/// A message without what a program printed, if it quotes a [`Failure`].
pub fn without_output(message: &str) -> &str {
    message.split_once(BEFORE_OUTPUT).map_or(message, |(before, _)| before)
}

/// A started program. Dropping it kills its whole process group, so a timeout need only drop it.
pub struct Running {
    name: String,
    child: Child,
    group: Option<Pid>,
    tail: Arc<Mutex<Vec<u8>>>,
    stderr_reader: Option<JoinHandle<()>>,
}

impl Running {
    /// Sets the name that messages give the program.
    pub fn called(mut self, name: &Path) -> Self {
        self.name = name.display().to_string();
        self
    }

    pub fn stdin(&mut self) -> Option<ChildStdin> {
        self.child.stdin.take()
    }

    pub fn stdout(&mut self) -> Option<ChildStdout> {
        self.child.stdout.take()
    }

    /// Waits for exit code 0. Whatever the program leaves running in its group is killed.
    pub async fn finish(&mut self) -> Result<(), Failure> {
        let status = self.child.wait().await;
        self.kill();
        let outcome = match status {
            Ok(status) if status.success() => return Ok(()),
            Ok(status) => match status.code() {
                Some(code) => format!("failed with exit code {code}"),
                None => format!("was ended by {status}"),
            },
            Err(error) => format!("could not be waited for: {error}"),
        };
        if let Some(stderr_reader) = &mut self.stderr_reader
            && tokio::time::timeout(STDERR_TIMEOUT, stderr_reader).await.is_ok()
        {
            self.stderr_reader = None;
        }
        Err(self.failure(&outcome))
    }

    /// An error of the program's name, an `outcome` such as "did not finish in 1m", and its stderr.
    pub fn failure(&self, outcome: &str) -> Failure {
        let tail = self.tail.lock().unwrap_or_else(PoisonError::into_inner);
        // Half a line could be half a secret, which nobody would know to hide.
        let is_cut = tail.len() == STDERR_BYTES;
        let tail = String::from_utf8_lossy(&tail);
        let whole_lines = tail.lines().skip(is_cut.into());
        let lines: Vec<_> = whole_lines.map(str::trim).filter(|line| !line.is_empty()).collect();
        let last = lines[lines.len().saturating_sub(STDERR_LINES)..].join("; ");
        let lead_in = if last.is_empty() { "" } else { BEFORE_OUTPUT };
        Failure(text::one_line(&format!("{} {outcome}{lead_in}{last}", self.name)))
    }

    /// Kills the process group, but only once, since its number may be reused afterwards.
    pub fn kill(&mut self) {
        match self.group.take().map(|group| kill_process_group(group, Signal::KILL)) {
            None | Some(Ok(()) | Err(Errno::SRCH)) => {}
            Some(Err(error)) => warn!("cannot kill {}: {}", self.name, io::Error::from(error)),
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.kill();
        if let Some(stderr_reader) = &self.stderr_reader {
            stderr_reader.abort();
        }
    }
}

/// Reads all, so that the program never blocks on a full pipe, and keeps the end.
async fn read_stderr(mut pipe: ChildStderr, tail: Arc<Mutex<Vec<u8>>>) {
    let mut buffer = [0; 4096];
    while let Ok(length @ 1..) = pipe.read(&mut buffer).await {
        let mut tail = tail.lock().unwrap_or_else(PoisonError::into_inner);
        tail.extend_from_slice(&buffer[..length]);
        let excess = tail.len().saturating_sub(STDERR_BYTES);
        tail.drain(..excess);
    }
}
