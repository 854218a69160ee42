//! The run, a file for each of its stages, and the other work on stored snapshots.
//!
//! Everything here that changes a store needs a [`Turn`].

mod adopt;
mod compress;
pub mod delete;
pub mod housekeeping;
mod laps;
pub mod prune;
mod remove;
mod report;
mod request;
mod retention;
mod run;
mod snapshot;
mod turn;
mod upload;

pub use report::{Outcome, Saved};
pub use request::Request;
pub use run::{Context, run};
pub use turn::{Cues, Turn};
