//! A limit on bytes a second.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use super::text;

/// Bytes a second.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Rate(u64);

impl Rate {
    /// The lowest limit. Below it, the pauses would look like a stall to a store.
    const MIN: u64 = 64 << 10;

    pub fn time_for(self, bytes: usize) -> Duration {
        Duration::from_micros((bytes as u64).saturating_mul(1_000_000) / self.0)
    }
}

impl FromStr for Rate {
    type Err = String;

    fn from_str(written: &str) -> Result<Self, String> {
        let size =
            written.strip_suffix("/s").or(written.strip_suffix("/S")).unwrap_or(written).trim();
        // A small b, or no unit at all, could mean bits.
        let size = Some(size).filter(|size| size.ends_with('B'));
        match size.and_then(|size| size.parse::<bytesize::ByteSize>().ok()) {
            Some(size) if size.0 >= Self::MIN => Ok(Self(size.0)),
            Some(_) => Err(format!("must be at least {}; remove it for no limit", Self(Self::MIN))),
            None => Err(format!(
                "{written:?} is not a rate in bytes, with a capital B; write it like 20MiB/s or 500KB/s"
            )),
        }
    }
}

impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/s", text::bytes(self.0))
    }
}
