//! The run: a file for each of its stages, its hooks, and the slot that nodes share in cluster scope.

pub mod cluster_scope;
mod compress;
mod consistency;
mod heartbeat;
pub mod hooks;
mod provenance;
mod publish;
mod report;
mod request;
mod retention;
mod run;
pub mod slot;
mod snapshot;
mod stage_timer;
mod upload;

pub use report::{Outcome, Saved};
pub use request::Request;
pub use run::run;
pub use upload::upload_backlog;
