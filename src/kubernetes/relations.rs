//! How an object is tied to other objects, and to what the API server hands out.

use serde_json::Value;

use super::Object;
use super::resource::plural_of;

/// Tells an object from an earlier or later one of the same name.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Uid(String);

impl Uid {
    fn of(value: &Value) -> Option<Self> {
        value.as_str().map(|uid| Self(uid.to_owned()))
    }
}

/// An object's controlling owner.
#[derive(Debug, Clone)]
pub struct Controller {
    pub uid: Uid,
    /// Such as `replicasets`.
    pub resource: String,
}

impl Controller {
    fn of(owner: &Value) -> Option<Self> {
        let resource = plural_of(owner["kind"].as_str().unwrap_or_default());
        Some(Self { uid: Uid::of(&owner["uid"])?, resource })
    }
}

/// What matters when an object is deleted or put back.
#[derive(Debug, Clone, Default)]
pub struct Relations {
    pub uid: Option<Uid>,
    /// The garbage collector deletes it once all of these are gone.
    pub owners: Vec<Uid>,
    /// The owner that creates and deletes it as it sees fit.
    pub controller: Option<Controller>,
    /// The name of the `PersistentVolume` that a claim is bound to.
    pub volume: Option<String>,
    pub has_node_port: bool,
}

impl Relations {
    /// The volume and the node ports are found only if the whole object was decoded.
    pub fn of(object: &Object) -> Self {
        let owners = || object.metadata("ownerReferences").as_array().into_iter().flatten();
        let spec = |kind: &str| Some(&object.value()["spec"]).filter(|_| object.is_core(kind));
        let ports = spec("Service").and_then(|spec| spec["ports"].as_array());
        let volume = spec("PersistentVolumeClaim").and_then(|spec| spec["volumeName"].as_str());
        Self {
            uid: Uid::of(object.metadata("uid")),
            owners: owners().filter_map(|owner| Uid::of(&owner["uid"])).collect(),
            controller: owners().find(|owner| owner["controller"] == true).and_then(Controller::of),
            volume: volume.map(str::to_owned),
            has_node_port: ports.into_iter().flatten().any(|port| port["nodePort"].is_number()),
        }
    }
}
