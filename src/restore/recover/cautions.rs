//! What Kubernetes may do to a plan's objects, and how to prevent it.

use std::collections::BTreeSet;

use super::{Action, Plan};
use crate::sys::text;

pub(super) const RESTART: &str = "restart kube-controller-manager";

impl Plan {
    /// What the operator should know before it is applied.
    pub fn cautions(&self) -> Vec<String> {
        let created = self.items.iter().filter(|item| item.action == Action::Create);
        let created: Vec<_> = created.filter_map(|item| item.relations.as_deref()).collect();
        let mut cautions: Vec<_> = (self.dependencies.iter())
            .map(|needed| {
                format!(
                    "{} is missing too, and is needed by {}; add --with-dependencies to create it",
                    text::escaped(&needed.key),
                    text::count(needed.needed_by, "object"),
                )
            })
            .collect();

        cautions.extend(self.findings.cautions.iter().cloned());

        // The garbage collector checks an object's owners when it hears of a dependent first.
        let uids: BTreeSet<_> = created.iter().filter_map(|it| it.uid.as_ref()).collect();
        let owners: BTreeSet<_> = created.iter().flat_map(|it| &it.owners).collect();
        let at_risk = created.iter().filter(|it| {
            it.uid.as_ref().is_some_and(|uid| owners.contains(uid))
                && it.owners.iter().any(|owner| uids.contains(owner))
        });
        if let count @ 1.. = at_risk.count() {
            cautions.push(format!(
                "before --apply, {RESTART} once, unless it has restarted since the deletion: its garbage collector remembers deleted owners, and may delete {} again",
                text::count(count, "object")
            ));
        }
        if created.iter().any(|it| it.has_node_port) {
            cautions.push("the API server reserves a recovered Service's node ports only in its next repair, within 3 minutes; create no NodePort or LoadBalancer Service until then".to_owned());
        }
        cautions
    }
}
