//! Saves the live values that a plan overwrites, so that the recovery can be undone.
//!
//! They go into a file of their own. A snapshot of the cluster would become `latest`, and so the
//! default source of the next recovery.

use std::io::{self, Seek};
use std::path::PathBuf;

use anyhow::Context;
use jiff::Timestamp;

use super::Plan;
use crate::archive::Encryptor;
use crate::db;
use crate::settings::Settings;
use crate::sys::durable::{self, Staged};

const FOLDER: &str = "replaced";

impl Plan {
    /// Returns the file, if the plan overwrites anything. It blocks.
    pub fn save_replaced(&self, settings: &Settings) -> anyhow::Result<Option<PathBuf>> {
        let keys: Vec<_> = self.replaced().map(|(_, live)| live).collect();
        if keys.is_empty() {
            return Ok(None);
        }
        let recipients = settings.recipients();
        let name = format!(
            "keys-{}.db{}",
            Timestamp::now().strftime("%Y%m%dT%H%M%S%.3fZ"),
            if recipients.is_some() { ".age" } else { "" }
        );
        let path = settings.state_dir.join(FOLDER).join(name);
        let save = || {
            let mut output = Encryptor::new(Staged::new(&path)?, recipients)?;
            let mut plain = durable::nameless(&settings.scratch_dir)?;
            db::write_excerpt(&keys, &self.past.keyspace, &plain)?;
            plain.rewind()?;
            io::copy(&mut plain, &mut output)?;
            output.finish()?.publish()
        };
        save().context("cannot save the values that would be replaced, so nothing was written")?;
        Ok(Some(path))
    }
}
