//! Copies complete segments to one store, oldest first, so that it never has a hole for long.
//!
//! It goes by what it has sent, and never lists the store. The store's maintenance does that.

use std::collections::BTreeSet;
use std::time::Duration;

use futures::StreamExt;
use tokio::sync::broadcast::Receiver;
use tokio::sync::broadcast::error::TryRecvError;
use tokio::time::{Instant, timeout_at};
use tokio_util::sync::CancellationToken;
use tracing::warn;

use super::maintenance::Mailbox;
use super::sender::{Sender, Sent};
use super::spans::Spans;
use super::{Shared, pending};
use crate::changelog::{Broken, Gone, Listing, Place, SegmentName, TimelineId};
use crate::model::StoreName;
use crate::sys::backoff::Delay;

pub const JOURNAL: &str = ".changelog";
const UPLOADS_AT_ONCE: usize = 3;
/// A larger segment goes up alone, since its pieces take memory.
const MAX_SHARED_SIZE: u64 = 5 << 20;
/// After this, it reads the store's credentials anew, and sees to its descriptions again.
const RENEWAL: Duration = Duration::from_mins(15);
const RETRY_DELAY: Delay = Delay::new(Duration::from_millis(250), Duration::from_secs(30));

struct Uploader<'a> {
    sender: Sender<'a>,
    mailbox: &'a Mailbox,
    spans: &'a mut Spans,
    /// The timelines that the store has a description of.
    described: BTreeSet<TimelineId>,
    has_given_notice: bool,
}

/// Uploads the log to one store. It ends when no more segments can come, and all have been sent.
pub async fn run(
    shared: &Shared,
    (name, mailbox): (&StoreName, &Mailbox),
    mut sealed: Receiver<SegmentName>,
    stop: &CancellationToken,
) {
    // With no record of what was sent, only a listing keeps it from sending everything again.
    if shared.place(name).sent.is_empty()
        && mailbox.compared.run_until_cancelled(stop.cancelled()).await.is_some()
    {
        return;
    }
    let (mut delay, mut spans) = (RETRY_DELAY, Spans::default());
    loop {
        // These are on the disk, and so in the backlog.
        while !matches!(sealed.try_recv(), Err(TryRecvError::Empty | TryRecvError::Closed)) {}
        let (was_last, before) = (sealed.is_closed(), shared.place(name).reached);
        let sender = Sender::open(shared, name, JOURNAL);
        let mut uploader = Uploader {
            sender,
            mailbox,
            spans: &mut spans,
            described: BTreeSet::new(),
            has_given_notice: false,
        };
        match Box::pin(uploader.serve(&mut sealed)).await {
            Ok(()) if was_last => return,
            Ok(()) => {}
            // The next listing of the disk has what it was merged into.
            Err(error) if error.is::<Gone>() => {}
            Err(error) => {
                shared.report_failure(name, &error).await;
                if was_last {
                    return;
                }
                let has_moved = shared.place(name).reached != before;
                tokio::time::sleep(delay.next(has_moved)).await;
            }
        }
    }
}

impl Uploader<'_> {
    /// Uploads the backlog, and then each new segment, until it is time to start again.
    async fn serve(&mut self, sealed: &mut Receiver<SegmentName>) -> anyhow::Result<()> {
        let renewal = Instant::now() + RENEWAL;
        let backlog = self.send_backlog().await?;
        self.sender.clear_leftovers().await;
        while let Ok(Ok(first)) = timeout_at(renewal, sealed.recv()).await {
            let (mut names, mut next) = (Vec::new(), Ok(first));
            while let Ok(name) = next {
                names.extend((!backlog.contains(&name)).then_some((name, name)));
                next = sealed.try_recv();
            }
            self.send_all(names, UPLOADS_AT_ONCE).await?;
            if next != Err(TryRecvError::Empty) {
                break;
            }
        }
        Ok(())
    }

    /// Returns the local segments that it has seen to.
    async fn send_backlog(&mut self) -> anyhow::Result<BTreeSet<SegmentName>> {
        let (shared, here) = (self.sender.shared, Listing::list(&self.sender.local).await?);
        let timelines = shared.own_timelines(&here);
        let backlog = pending::backlog(&here, &timelines, &shared.place(self.sender.name()));
        // Before the segments, so that no restore takes them for good.
        for failed_range in &here.failed_ranges {
            if backlog.iter().any(|(_, wanted)| failed_range.concerns(wanted)) {
                self.sender.provide(&failed_range.key(), failed_range.contents()).await?;
            }
        }
        let is_large = backlog.iter().any(|(source, _)| here.segments[source] > MAX_SHARED_SIZE);
        let sources = backlog.iter().map(|(source, _)| *source).collect();
        self.send_all(backlog, if is_large { 1 } else { UPLOADS_AT_ONCE }).await?;
        Ok(sources)
    }

    /// Sends the wanted stretch of each local segment. It stops at the first that the store refuses.
    async fn send_all(
        &mut self,
        stretches: Vec<(SegmentName, SegmentName)>,
        at_once: usize,
    ) -> anyhow::Result<()> {
        let place = self.sender.place_for_new();
        for (source, _) in &stretches {
            self.prepare_for(source, place).await?;
        }
        let (sender, store) = (&self.sender, self.sender.name());
        let send = |(source, wanted)| async move {
            let sent = async {
                let segment = sender.read(source, wanted).await?;
                sender.put(&segment, place).await?;
                anyhow::Ok(Sent { name: segment.name, size: segment.size(), place })
            };
            (wanted, sent.await)
        };
        let at_once = if sender.upload_limit().is_some() { 1 } else { at_once };
        let mut sends = futures::stream::iter(stretches).map(send).buffered(at_once).boxed();
        while let Some((name, result)) = sends.next().await {
            match result {
                Ok(sent) => {
                    self.mailbox.uploaded(sent);
                    sender.shared.passed(store, &name, Some(name.end));
                    if sender.shared.report(store, None) {
                        self.mailbox.recovered.notify_one();
                    }
                    self.spans.uploaded(sender.shared, store, &name).await;
                }
                Err(error) if error.is::<Broken>() && !error.is::<Gone>() => {
                    warn!(%store, "change log: the copy in store {store} will have a gap: {error}");
                    sender.shared.passed(store, &name, None);
                    sender.shared.give_up_on(name);
                }
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// Writes what must be in the store before the segment.
    async fn prepare_for(&mut self, name: &SegmentName, place: Place) -> anyhow::Result<()> {
        if !self.described.contains(&name.timeline) {
            if let Some(timeline) = self.sender.timeline_of(name).await? {
                self.sender.describe(&timeline).await?;
            }
            self.described.insert(name.timeline);
        }
        if place == Place::Subfolder && !self.has_given_notice {
            self.sender.give_notice().await?;
            self.has_given_notice = true;
        }
        Ok(())
    }
}
