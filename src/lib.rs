//! The inside of the `etcd-snapshotd` binary. This is not a stable API.
//!
//! Start reading at `backup::run`. A module imports only from the groups below its own.

// Under cargo-fuzz nothing calls `main`, so there is less to compile.
#![cfg_attr(fuzzing, allow(unused))]

#[cfg(any(test, feature = "fuzzing"))]
#[doc(hidden)]
pub mod fuzzing;

#[cfg(test)]
mod simulation;

mod cli;

mod supervisor;

mod doctor;

mod drill;
mod monitor;

mod backup;

mod cluster;

mod restore;

mod repo;

mod config;

mod settings;

mod changelog;

mod evidence;

mod kubernetes;
mod node;

mod archive;
mod etcd;
mod store;

mod db;
mod lineage;
mod policy;

mod model;

mod sys;

#[cfg(not(fuzzing))]
#[doc(hidden)]
pub use cli::main;
