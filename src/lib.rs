//! The inside of the `etcd-snapshotd` binary. This is not a stable API.
//!
//! Start reading at `backup::run`. A module imports only from the groups below its own.

mod cli;

mod supervisor;

mod config;

mod doctor;

mod drill;

mod backup;
mod cluster;
mod inspect;
mod metrics;
mod recorder;
mod recover;

mod restore;

mod data_dir;
mod source;

mod index;

mod settings;

mod changelog;
mod database;

mod archive;
mod bolt;
mod etcd;
mod retention;
mod schedule;
mod store;

mod net;
mod program;
mod space;

mod durable;
mod heap;
mod model;

#[doc(hidden)]
pub use cli::main;
