//! How the API server stores objects in etcd, and how to read them without one.

mod cbor;
pub mod encryption;
pub mod fields;
mod key;
mod labels;
mod object;
mod protobuf;
mod relations;
mod resource;
mod schema;
mod selection;
mod served;

pub use self::key::{NamespaceName, ObjectKey, Root};
pub use self::labels::LabelSelector;
pub use self::object::{Extent, Object, Undecodable};
pub use self::relations::Relations;
pub use self::resource::{Resource, Resources};
pub use self::selection::{Selection, Wanted};
