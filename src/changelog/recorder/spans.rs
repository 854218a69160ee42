//! Keeps the evidence record's account of how far behind one store's log is.

use jiff::Timestamp;
use tracing::warn;

use super::Shared;
use crate::changelog::SegmentName;
use crate::evidence::{LogBase, LogSpan};
use crate::model::StoreName;

/// One store's current span.
#[derive(Default)]
pub struct Spans {
    last: Option<LogSpan>,
    is_failing: bool,
}

impl Spans {
    /// Notes that `store` has just confirmed a segment.
    pub async fn uploaded(&mut self, shared: &Shared, store: &StoreName, name: &SegmentName) {
        let Some(upload) = span_of(shared, store, name).await else { return };
        let span = upload.after(self.last.take());
        let noted = shared.settings.evidence.update(self.last.insert(span).clone()).await;
        if let (Err(error), false) = (&noted, self.is_failing) {
            warn!(%store, "change log: its uploads are missing from the evidence record: {error}");
        }
        self.is_failing = noted.is_err();
    }
}

/// `None` unless the segment is on time, off the node, and in the log's newest unbroken range.
async fn span_of(shared: &Shared, store: &StoreName, name: &SegmentName) -> Option<LogSpan> {
    let (settings, now) = (&shared.settings, Timestamp::now());
    let need = shared.progress.borrow().base.clone()?;
    let counts = need.timeline.id == name.timeline
        && need.revision <= name.end.revision
        && settings.stores.get(store)?.options.is_apart_from(&settings.snapshot_dir).await;
    let (cluster_id, began) = (need.timeline.cluster_id, need.timeline.began.at);
    let base = LogBase { cluster_id, revision: need.revision, began };
    let allowed = settings.log.allowed_lag(store).into();
    LogSpan::of_upload((store.clone(), base), name.end.at, allowed, now).filter(|_| counts)
}
