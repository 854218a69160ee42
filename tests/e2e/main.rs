//! The real binary against real servers.

#[path = "../lab/mod.rs"]
mod lab;

mod as_typed;
mod audit;
mod changelog;
mod cluster;
mod cluster_scope;
mod config;
mod crashes;
mod discovery;
mod doctor;
mod drill_etcd;
mod drills;
mod encryption;
mod formats;
mod gentleness;
mod hooks;
mod index;
mod inspect;
mod kubernetes;
mod layers;
mod locks;
mod members;
mod metrics;
mod pins;
mod put_only;
mod recover;
mod restore_safety;
mod restore_sources;
mod restored_clusters;
mod retention;
mod schedule;
mod snapshots;
mod soak;
mod store_command;
mod store_config;
mod store_contract;
mod store_credentials;
mod store_dir;
mod store_logins;
mod store_s3;
mod stores;
mod supervisor;
mod verify;
mod versions;
