//! Real servers on loopback, mocks in front of them for faults, and the binary under test.

pub mod aged_log;
pub mod azurite;
pub mod daemon;
pub mod etcd;
pub mod garage;
pub mod gcs;
pub mod http;
pub mod minio;
pub mod node;
pub mod pki;
pub mod proxy;
pub mod relay;
pub mod samples;
pub mod subject;

use std::fs::{self, File};
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

pub use self::daemon::Daemon;
pub use self::etcd::{Etcd, Version};
pub use self::minio::Minio;
pub use self::node::Node;
pub use self::pki::Pki;
pub use self::proxy::{Action, Proxy};
pub use self::relay::Relay;

/// Only a broken test waits this long.
const PATIENCE: Duration = Duration::from_mins(3);

pub static RUNTIME: LazyLock<tokio::runtime::Runtime> =
    LazyLock::new(|| tokio::runtime::Runtime::new().unwrap());

static SERVERS: LazyLock<PathBuf> = LazyLock::new(|| {
    let output = Command::new(repository("tests/install-servers"))
        .stderr(Stdio::inherit())
        .output()
        .unwrap();
    assert!(output.status.success(), "tests/install-servers failed");
    String::from_utf8(output.stdout).unwrap().trim().into()
});

pub fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// A program that `tests/install-servers` unpacked, with nothing of our environment.
pub fn program(package: &str, name: &str) -> Command {
    let mut command = Command::new(SERVERS.join(package).join("usr/bin").join(name));
    command.env_clear().stdin(Stdio::null());
    command
}

/// The folder into which `tests/install-servers` unpacked a package.
pub fn installed(package: &str) -> PathBuf {
    SERVERS.join(package)
}

pub fn tool_libraries() -> PathBuf {
    SERVERS.join(format!("tools/usr/lib/{}-linux-gnu", std::env::consts::ARCH))
}

pub fn libfaketime() -> PathBuf {
    tool_libraries().join("faketime/libfaketimeMT.so.1")
}

/// The command's stdout. It must succeed.
#[track_caller]
pub fn output_of(command: &mut Command) -> Vec<u8> {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    output.stdout
}

#[track_caller]
pub fn wait_for<T>(what: &str, mut poll: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(value) = poll() {
            return value;
        }
        assert!(start.elapsed() < PATIENCE, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(40));
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    wait_for(what, || condition().then_some(()));
}

/// Below the range that outgoing connections take theirs from, and never the same twice.
pub fn free_port() -> u16 {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    loop {
        let offset =
            (std::process::id() % 20 * 1000 + NEXT.fetch_add(1, Ordering::Relaxed)) % 20_000;
        let port = u16::try_from(12_000 + offset).unwrap();
        if TcpListener::bind(("127.0.0.1", port)).is_ok() {
            return port;
        }
    }
}

/// Bytes that do not compress.
pub fn noise(length: usize, seed: u64) -> Vec<u8> {
    let mut state = seed.wrapping_mul(0x9E37_79B9_7F4A_7C15) | 1;
    let mut bytes = vec![0; length];
    for word in bytes.chunks_mut(8) {
        state ^= state << 13;
        state ^= state >> 7;
        state ^= state << 17;
        word.copy_from_slice(&state.to_le_bytes()[..word.len()]);
    }
    bytes
}

/// A child that is killed when the test ends, and whose log is shown if the test fails.
pub struct Process {
    pub child: Child,
    log: PathBuf,
}

impl Process {
    pub fn spawn(command: &mut Command, log: PathBuf) -> Self {
        let file = File::create(&log).unwrap();
        Self { child: command.stdout(file.try_clone().unwrap()).stderr(file).spawn().unwrap(), log }
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).into_owned()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
        if std::thread::panicking() {
            let log = self.log();
            let shown = if self.log.to_string_lossy().contains("daemon") { 40 } else { 3 };
            let tail: Vec<_> =
                log.lines().skip(log.lines().count().saturating_sub(shown)).collect();
            eprintln!("--- {}\n{}", self.log.display(), tail.join("\n"));
        }
    }
}
