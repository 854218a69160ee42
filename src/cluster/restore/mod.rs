//! Restores every member of a cluster.
//!
//! A [`Plan`] holds all that the nodes must agree on. On each node an [`Agent`] takes it through the
//! [`Step`]s, and writes down how far it got, so that any step can be repeated. The [`Coordinator`]
//! runs each step on every node before the next one, over ssh. Without it, a person or Ansible does.

mod agent;
mod check;
mod coordinator;
mod journal;
mod link;
mod members;
mod peers;
mod plan;
mod prepare;
mod ssh;
mod stage;
mod step;
mod survey;
mod undo;
mod verify;

pub use self::agent::{Agent, check_none_is_under_way_in};
pub use self::coordinator::{Coordinator, Outcome, announce};
pub use self::journal::{Progress, State, Undo};
pub use self::link::serve;
pub use self::members::by_name;
pub use self::peers::{answers, check_all_are_restored, check_all_have_stopped};
pub use self::plan::{Host, Peer, Plan};
pub use self::prepare::{Draft, Options, Reach};
pub use self::ssh::Ssh;
pub use self::step::{Phase, Step};
pub use self::survey::{Liveness, LocalMember, Survey, own_member};
pub use self::undo::give_up;

/// Every node must run this version, since the steps and the plan may change between versions.
const VERSION: &str = env!("CARGO_PKG_VERSION");
