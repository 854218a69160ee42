//! One member's snapshot, as blocks of bytes.

use std::time::Duration;

use anyhow::{anyhow, ensure};
use etcd_client::{SnapshotResponse, SnapshotStreaming};

use super::Member;
use super::connect::CallError;
use crate::db::HASH_SIZE;
use crate::sys::text;

/// The longest silence. etcd has no deadline, and a stalled stream keeps it from reusing pages.
const IDLE_TIMEOUT: Duration = Duration::from_secs(30);
/// Eight of etcd's messages: worth handing to another thread, and still in the CPU's cache.
const BLOCK_SIZE: usize = 256 << 10;

pub struct SnapshotStream {
    messages: SnapshotStreaming,
    first: Vec<u8>,
    size: u64,
    received: u64,
}

impl SnapshotStream {
    pub async fn open(member: &Member) -> anyhow::Result<Self> {
        let mut messages = with_timeout(member.client.maintenance_client().snapshot()).await?;
        let first =
            with_timeout(messages.message()).await?.ok_or_else(|| anyhow!("it sent no data"))?;
        let size = first.remaining_bytes().saturating_add((first.blob().len() + HASH_SIZE) as u64);
        Ok(Self { messages, first: first.blob().to_vec(), size, received: 0 })
    }

    /// The size that etcd announced, of the database and its hash.
    pub fn size(&self) -> u64 {
        self.size
    }

    /// The next block, or `None` once the stream has ended properly with every byte.
    pub async fn next_block(&mut self) -> anyhow::Result<Option<Vec<u8>>> {
        let mut block = Vec::with_capacity(BLOCK_SIZE);
        block.append(&mut self.first);
        while block.len() < BLOCK_SIZE {
            let message = with_timeout(self.messages.message()).await?;
            let Some(blob) = message.as_ref().map(SnapshotResponse::blob) else { break };
            block.extend_from_slice(blob);
        }
        self.received += block.len() as u64;
        let (received, size) = (self.received, self.size);
        ensure!(received <= size, "it sent more than the {size} bytes it announced");
        if block.is_empty() {
            ensure!(received == size, "the stream ended after {received} of {size} bytes");
            return Ok(None);
        }
        Ok(Some(block))
    }
}

async fn with_timeout<T>(
    answer: impl Future<Output = Result<T, etcd_client::Error>>,
) -> anyhow::Result<T> {
    let stalled = |_| anyhow!("it sent nothing for {}", text::duration(IDLE_TIMEOUT));
    let answer = tokio::time::timeout(IDLE_TIMEOUT, answer).await.map_err(stalled)?;
    Ok(answer.map_err(CallError::from)?)
}
