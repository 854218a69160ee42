//! Checks every copy in some stores, and then repairs the bad ones.

use super::{CopyState, Finding, OnDamage, Verifier, log};
use crate::model::{Record, Status, StoreName};
use crate::repo::{Context, Selector};
use crate::store;

impl Verifier<'_> {
    /// A finding for each copy that `selector` matches, and the stores that could not be listed.
    pub async fn check_all(
        &self,
        selector: &Selector,
        stores: &[StoreName],
        bad: OnDamage,
    ) -> anyhow::Result<(Vec<Finding>, Vec<store::Error>)> {
        let (repo, settings) = (self.repo, self.repo.settings());
        // The pending uploads follow from the local folder.
        let found = repo.reconcile_unless_changed(&[stores, &[StoreName::local()]].concat()).await;
        let listed: Vec<_> =
            stores.iter().filter(|store| found.error_of(store).is_none()).cloned().collect();
        let of_cluster = found.index.records_of(settings, selector).map_err(anyhow::Error::msg)?;
        let is_wanted = |copy: &&Record| {
            selector.allows(copy)
                && copy.status != Status::Failed
                && listed.contains(&copy.store)
                && copy.info.other_cluster(settings.cluster_name.as_ref()).is_none()
        };
        let mut findings = Vec::new();
        for copy in of_cluster.into_iter().filter(is_wanted) {
            findings.extend(self.examine(copy).await);
        }
        // The lock is taken only now, since reading everything may take hours.
        if bad == OnDamage::Repair && findings.iter().any(needs_repair) {
            let repair = async |context: Context<'_>| {
                self.repair_all(context, &mut findings).await;
                Ok(repo.reconcile(stores).await)
            };
            repo.with_run_lock(self.progress, repair).await?;
        }
        if matches!(selector, Selector::Latest(_)) && found.index.has_log(settings) {
            findings.extend(log::examine(repo, &listed, bad).await);
        }
        Ok((findings, found.unlisted))
    }

    async fn repair_all(&self, context: Context<'_>, findings: &mut [Finding]) {
        let copies = self.repo.reconcile(&self.repo.settings().store_names()).await.index.records;
        for finding in findings.iter_mut().filter(|finding| needs_repair(finding)) {
            let is_it = |copy: &&Record| {
                copy.name.to_string() == finding.name
                    && copy.store == finding.store
                    && (copy.status == Status::Pending) == (finding.result == CopyState::Missing)
            };
            if let Some(copy) = copies.iter().find(is_it) {
                self.repair(context, copy, &copies, finding).await;
            }
        }
    }
}

fn needs_repair(finding: &Finding) -> bool {
    matches!(finding.result, CopyState::Damaged | CopyState::Incomplete | CopyState::Missing)
}
