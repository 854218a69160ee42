//! Questions the private etcd of a drill. It has no deadlines: a large database takes its time.

use std::path::PathBuf;

use anyhow::ensure;
use etcd_client::{Client, GetOptions};

use super::connect::{CallError, call, connect, read_head};
use super::endpoint::Address;
use super::hash::hash_at;
use super::{Endpoint, KEY_PREFIX, Options, Security};
use crate::model::HashKv;

/// A connection to the private etcd of a drill.
pub struct Trial {
    client: Client,
    pub version: String,
    /// Its revision when it began to serve.
    pub revision: u64,
}

/// What the private etcd of a drill reports, to compare with the snapshot.
pub struct Answers {
    pub hash: HashKv,
    pub keys: u64,
    pub users: usize,
    pub roles: usize,
}

impl Trial {
    /// Connects to `socket`, which fails until that etcd serves.
    pub async fn connect(socket: PathBuf) -> Result<Self, CallError> {
        let endpoint = Endpoint { address: Address::Unix(socket), security: Security::Plain };
        let mut client = connect(&endpoint, &Options::default()).await?;
        let revision = read_head(&client, 0).await?;
        let version = call(client.status()).await?.version().to_owned();
        Ok(Self { client, version, revision })
    }

    /// Reads the hash and the counts. Keys are counted at `revision`, since leases expire at once.
    pub async fn ask(&mut self, revision: u64) -> Result<Answers, CallError> {
        let hash = hash_at(&self.client, revision).await?;
        let all = GetOptions::new().with_all_keys().with_count_only();
        let all = all.with_revision(revision.cast_signed());
        Ok(Answers {
            hash,
            keys: self.client.get("", Some(all)).await?.count().unsigned_abs(),
            users: self.client.user_list().await?.users().len(),
            roles: self.client.role_list().await?.roles().len(),
        })
    }

    /// Writes a key, and checks that it reads back.
    pub async fn write(&mut self) -> anyhow::Result<()> {
        let (key, value) = (format!("{KEY_PREFIX}drill"), rand::random::<[u8; 16]>());
        self.client.put(key.as_str(), value, None).await.map_err(CallError::from)?;
        let read = self.client.get(key, None).await.map_err(CallError::from)?;
        ensure!(
            read.kvs().first().is_some_and(|kv| kv.value() == value),
            "it returned a different value from the one just written"
        );
        Ok(())
    }
}
