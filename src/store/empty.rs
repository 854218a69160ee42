//! Stands in for a store that keeps no versions, while the others are read as they once were.

use async_trait::async_trait;

use super::backend::{Backend, Chunks, Entries, Fault};

pub struct Empty;

#[async_trait]
impl Backend for Empty {
    fn location(&self, key: &str) -> String {
        key.to_owned()
    }

    async fn list(&self, _folder: &str) -> Result<Entries, Fault> {
        Ok(Entries::default())
    }

    async fn size(&self, _key: &str) -> Result<u64, Fault> {
        Err(Fault::not_found())
    }

    async fn get(&self, _key: &str) -> Result<Chunks, Fault> {
        Err(Fault::not_found())
    }

    async fn put(&self, _key: &str, _size: u64, _chunks: Chunks) -> Result<(), Fault> {
        Err(Fault::read_only())
    }

    async fn delete(&self, _key: &str) -> Result<(), Fault> {
        Err(Fault::read_only())
    }

    async fn clear_leftovers(&self) -> Result<(), Fault> {
        Ok(())
    }
}
