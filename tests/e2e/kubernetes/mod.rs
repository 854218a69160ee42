//! Kubernetes objects in a backup.

mod api_server;
mod changes;
mod fixtures;
mod get;
mod incidents;
mod rescues;
mod round_trips;
mod served;
