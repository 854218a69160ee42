//! Kubernetes objects in a backup.

mod api_server;
mod fixtures;
mod get;
mod round_trips;
mod served;
