//! Writes on a thread of its own. A watch that waited for the disk would fall behind, which costs etcd.

use std::io;

use tokio::sync::{broadcast, mpsc};

use super::Shared;
use crate::changelog::{Flush, LogHead, LogPosition, SegmentName, Writer};
use crate::model::StoreName;

/// With one more frame, a segment still goes up in one request.
const SEGMENT_SIZE: usize = 3 << 20;

/// What the watcher asks the [`WriterTask`] to do.
pub enum Order {
    Append(Flush),
    Seal,
}

/// Appends the watcher's batches to the open segment, and announces each complete one.
pub struct WriterTask {
    pub shared: Shared,
    pub writer: Writer,
    pub sealed: broadcast::Sender<SegmentName>,
}

impl WriterTask {
    /// Blocks until the orders end, and returns where the log ends then.
    pub fn serve(
        &mut self,
        mut log_head: LogHead,
        mut orders: mpsc::Receiver<Order>,
    ) -> io::Result<LogHead> {
        while let Some(order) = orders.blocking_recv() {
            if let Order::Append(flush) = &order {
                self.writer.append(&mut log_head, flush, self.headroom())?;
                self.reached(log_head.position);
            }
            if matches!(order, Order::Seal) || self.writer.open_size() >= SEGMENT_SIZE {
                self.seal()?;
            }
        }
        self.seal().map(|()| log_head)
    }

    pub fn headroom(&self) -> u64 {
        self.shared.headroom()
    }

    pub fn reached(&self, position: LogPosition) {
        self.shared.note(|progress| progress.of(&StoreName::local()).reached = Some(position));
    }

    fn seal(&mut self) -> io::Result<()> {
        if let Some(name) = self.writer.seal()? {
            self.announce(name);
        }
        Ok(())
    }

    pub fn announce(&self, name: SegmentName) {
        // It fails only when the job has no store.
        self.sealed.send(name).ok();
    }
}
