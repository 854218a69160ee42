//! The real binary against real servers.

#[path = "../lab/mod.rs"]
mod lab;

mod config;
mod crashes;
mod index;
mod members;
mod retention;
mod schedule;
mod snapshots;
mod stores;
mod supervisor;
mod verify;
