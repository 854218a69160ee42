//! Whether the backups are in order, and the metrics that say so.

pub mod fleet;
pub mod health;
mod idle_series;
pub mod metrics;
mod recovery_point;
pub mod report;
pub mod status;
pub mod wrong_cluster;

pub use self::recovery_point::RecoveryPoint;
