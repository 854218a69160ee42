//! A folder of another store, for reading. It shares that store's connections and credentials.

use std::sync::Arc;

use async_trait::async_trait;

use super::backend::{Backend, Chunks, Entries, Fault};

pub struct Subfolder {
    pub whole: Arc<dyn Backend>,
    pub folder: String,
}

impl Subfolder {
    fn key(&self, key: &str) -> String {
        format!("{}/{key}", self.folder).trim_matches('/').to_owned()
    }
}

fn read_only() -> Fault {
    Fault::other("it is only open for reading")
}

#[async_trait]
impl Backend for Subfolder {
    fn location(&self, key: &str) -> String {
        self.whole.location(&self.key(key))
    }

    async fn list(&self, folder: &str) -> Result<Entries, Fault> {
        self.whole.list(&self.key(folder)).await
    }

    async fn size(&self, key: &str) -> Result<u64, Fault> {
        self.whole.size(&self.key(key)).await
    }

    async fn get(&self, key: &str) -> Result<Chunks, Fault> {
        self.whole.get(&self.key(key)).await
    }

    async fn put(&self, _key: &str, _size: u64, _chunks: Chunks) -> Result<(), Fault> {
        Err(read_only())
    }

    async fn delete(&self, _key: &str) -> Result<(), Fault> {
        Err(read_only())
    }

    async fn clear_leftovers(&self) -> Result<(), Fault> {
        Err(read_only())
    }
}
