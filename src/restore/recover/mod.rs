//! Puts lost or overwritten keys back into the live cluster. It never deletes one.

mod apply;
mod cautions;
mod confirm;
mod dependencies;
mod incident;
mod item;
mod limits;
mod past;
mod plan;
mod replaced;

pub use self::dependencies::Dependency;
pub use self::item::{Action, Item};
pub use self::past::{Past, last_whole_revision};
pub use self::plan::{Options, Plan};
