//! What any daemon needs from the system: files, disk space, programs, HTTP, signals and secrets.
//! It knows nothing of etcd or snapshots.

pub mod backoff;
pub mod durable;
pub mod heap;
mod instance;
pub mod net;
pub mod pem;
pub mod program;
mod progress;
mod rate;
mod secret;
pub mod signals;
pub mod space;
pub mod task;
pub mod text;
pub mod text_file;
pub mod time;
pub mod yaml;

pub use self::instance::{Instance, PROGRAM, UNIT};
pub use self::progress::{Meter, Progress, Silent};
pub use self::rate::Rate;
pub use self::secret::Secret;
