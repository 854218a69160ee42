//! Whether the backups are in order, and the metrics that say so.

pub mod health;
pub mod metrics;
mod recovery_point;
pub mod status;

pub use self::recovery_point::RecoveryPoint;
