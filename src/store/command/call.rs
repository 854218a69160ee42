//! One run of one of the programs, which is ended once nothing moves through its pipes.

use std::borrow::Cow;
use std::ffi::OsString;
use std::process::Stdio;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use secrecy::{ExposeSecret, SecretString};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::{ChildStdin, ChildStdout};
use tokio::time::timeout;

use super::Options;
use crate::store::Fault;
use crate::sys::program::{Failure, Program, Running};
use crate::sys::text;

const CHUNK_SIZE: usize = 64 << 10;
/// The shortest value that is hidden. Hiding a setting such as "true" would garble a message.
const MIN_SECRET_LENGTH: usize = 6;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pipe {
    Stdin,
    Stdout,
    Neither,
}

/// One run of a command store's program, which fails if it stalls.
pub struct Call {
    /// Dropped, and so killed, before `stdin` is closed: the end of its input would tell the program
    /// that the file is whole.
    running: Running,
    stdin: Option<ChildStdin>,
    stdout: Option<ChildStdout>,
    timeout: Duration,
    secrets: Vec<SecretString>,
}

impl Call {
    pub fn start(program: &Program, pipe: Pipe, options: &Options) -> Result<Self, Fault> {
        let passed =
            options.pass_env.iter().filter_map(|name| Some((name, std::env::var_os(name)?)));
        let mut variables: Vec<(&String, OsString)> = passed.collect();
        for (name, value) in &options.env {
            variables.push((name, value.read()?.expose_secret().into()));
        }
        let secrets = variables.iter().map(|(_, value)| value.to_string_lossy());
        // Messages trim and join a program's lines, so each line of a key is hidden by itself.
        let lines = |value: Cow<'_, str>| {
            let lines = value.lines().map(str::trim).filter(|line| line.len() >= MIN_SECRET_LENGTH);
            lines.map(|line| text::one_line(line).into()).collect::<Vec<_>>()
        };
        let secrets = secrets.flat_map(lines).collect();

        let open = |which| if pipe == which { Stdio::piped() } else { Stdio::null() };
        let running = program.start(variables, open(Pipe::Stdin), open(Pipe::Stdout));
        let mut running = running.map_err(|failure| Fault::other(failure.to_string()))?;
        let (stdin, stdout) = (running.stdin(), running.stdout());
        Ok(Self { running, stdin, stdout, timeout: options.timeout, secrets })
    }

    pub async fn write(&mut self, mut bytes: &[u8]) -> Result<(), Fault> {
        while let Some(stdin) = self.stdin.as_mut().filter(|_| !bytes.is_empty()) {
            let written = timeout(self.timeout, stdin.write(bytes)).await;
            let Ok(length @ 1..) = written.map_err(|_| self.stalled())? else {
                // Its exit code and last words say more than "broken pipe".
                self.finish().await?;
                return Err(self.fault("ended without reading all of its input"));
            };
            bytes = &bytes[length..];
        }
        Ok(())
    }

    /// The next bytes of its output, or `None` once the program has succeeded.
    pub async fn read(&mut self) -> Result<Option<Bytes>, Fault> {
        let Some(stdout) = &mut self.stdout else { return Ok(None) };
        let mut chunk = BytesMut::with_capacity(CHUNK_SIZE);
        let read = timeout(self.timeout, stdout.read_buf(&mut chunk)).await;
        match read.map_err(|_| self.stalled())? {
            Ok(0) => self.finish().await.map(|()| None),
            Ok(_) => Ok(Some(chunk.freeze())),
            Err(error) => Err(self.fault(&format!("could not be read from ({error})"))),
        }
    }

    pub async fn finish(&mut self) -> Result<(), Fault> {
        (self.stdin, self.stdout) = (None, None);
        let result = timeout(self.timeout, self.running.finish()).await;
        result.map_err(|_| self.stalled())?.map_err(|failure| Fault::other(self.hide(&failure)))
    }

    /// An error that says what the program did, with secrets hidden.
    pub fn fault(&self, outcome: &str) -> Fault {
        Fault::other(self.hide(&self.running.failure(outcome)))
    }

    fn stalled(&self) -> Fault {
        let outcome = format!("was killed after no progress for {}", text::duration(self.timeout));
        Fault::stalled(self.fault(&outcome).detail)
    }

    fn hide(&self, failure: &Failure) -> String {
        let hide =
            |text: String, secret: &SecretString| text.replace(secret.expose_secret(), "<hidden>");
        self.secrets.iter().fold(failure.to_string(), hide)
    }
}
