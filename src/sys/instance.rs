//! Which of a host's several daemons this process is, or speaks for.
//!
//! It is set once for the whole process, since any message may suggest a command, and a command
//! without `--instance` would act on another etcd.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;
use std::sync::OnceLock;

const MAX_LENGTH: usize = 32;

static CURRENT: OnceLock<Instance> = OnceLock::new();

/// The NAME of `etcd-snapshotd@NAME.service`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Instance(String);

impl Instance {
    /// `None` for the plain service.
    pub fn current() -> Option<&'static Self> {
        CURRENT.get()
    }

    /// Only the first call has an effect.
    pub fn make_current(self) {
        CURRENT.get_or_init(|| self);
    }

    pub fn config_path(&self) -> PathBuf {
        format!("/etc/etcd-snapshotd/{self}.toml").into()
    }

    pub fn state_dir(&self) -> PathBuf {
        format!("/var/lib/etcd-snapshotd-{self}").into()
    }
}

impl FromStr for Instance {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let is_valid = text.len() <= MAX_LENGTH
            && text.starts_with(|c: char| c.is_ascii_alphanumeric())
            && text.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '-' | '_'));
        is_valid.then(|| Self(text.to_owned())).ok_or_else(|| {
            format!("give the NAME of etcd-snapshotd@NAME: up to {MAX_LENGTH} letters, digits, '-' and '_'")
        })
    }
}

impl fmt::Display for Instance {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

/// Shows as this program's name, followed by a separator and the instance, if there is one.
pub struct Named(&'static str);

/// How a suggested command begins.
pub const PROGRAM: Named = Named(" --instance ");
/// The systemd unit.
pub const UNIT: Named = Named("@");

impl fmt::Display for Named {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("etcd-snapshotd")?;
        Instance::current().map_or(Ok(()), |instance| write!(f, "{}{instance}", self.0))
    }
}
