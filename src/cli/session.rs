//! What every command starts from.

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use jiff::Timestamp;

use super::exit::Usage;
use super::output::Output;
use super::progress::Bars;
use crate::archive::Keys;
use crate::config::{self, Config};
use crate::evidence::Evidence;
use crate::model::{JobName, StoreName};
use crate::repo::Repository;
use crate::settings::{Job, Settings};
use crate::sys::{Instance, text};

/// The global flags, and the way to the configuration and the repository.
pub struct Session {
    pub config_path: Option<PathBuf>,
    pub bars: Bars,
    pub output: Output,
    /// Set once the configuration has been read.
    pub evidence: OnceLock<Evidence>,
}

impl Session {
    pub fn config(&self) -> Result<Config, config::Error> {
        let config = Config::load(self.config_path.as_deref())?;
        self.evidence.get_or_init(|| config.settings.evidence());
        Ok(config)
    }

    /// The arguments that give a suggested command the same configuration.
    pub fn words(&self) -> Vec<String> {
        let path = self.chosen_config().map(text::absolute_path);
        path.into_iter().flat_map(|path| ["--config".into(), path]).collect()
    }

    /// The configuration file, unless that is the default one of this service or instance.
    pub fn chosen_config(&self) -> Option<&Path> {
        let usual = Instance::current().map(Instance::config_path);
        self.config_path.as_deref().filter(|path| Some(*path) != usual.as_deref())
    }

    pub async fn repo(&self) -> anyhow::Result<Repository> {
        Repository::open(Arc::new(self.config()?.settings)).await
    }

    /// The repository with the settings of [`Self::settings_as_of`].
    pub async fn repo_as_of(
        &self,
        as_of: Option<Timestamp>,
        chosen: Option<&StoreName>,
    ) -> anyhow::Result<Repository> {
        Repository::open(Arc::new(self.settings_as_of(as_of, chosen)?)).await
    }

    /// The settings for reading the `chosen` store, or all, as they are or as they were at `as_of`.
    pub fn settings_as_of(
        &self,
        as_of: Option<Timestamp>,
        chosen: Option<&StoreName>,
    ) -> anyhow::Result<Settings> {
        let settings = Settings { as_of, ..self.config()?.settings };
        let stores = chosen_stores(&settings, chosen)?;
        let mut remotes = stores.iter().filter_map(|name| settings.stores.get(name));
        if as_of.is_some() && !remotes.any(|remote| remote.options.may_keep_versions()) {
            let advice = "--as-of needs a store of type s3 or oss; for Azure and Google, put the old versions back with the provider's tools";
            return Err(Usage(advice.to_owned()).into());
        }
        Ok(settings)
    }
}

pub fn configured_job<'a>(
    settings: &'a Settings,
    name: &JobName,
    otherwise: &str,
) -> Result<&'a Job, Usage> {
    settings.jobs.get(name).ok_or_else(|| {
        let known: Vec<_> = settings.jobs.keys().map(ToString::to_string).collect();
        Usage(format!(
            "no job is called {name}; {} {otherwise}",
            sentence(config::suggest(&name.to_string(), &known))
        ))
    })
}

/// The one store that an option names, or else all.
pub fn chosen_stores(
    settings: &Settings,
    chosen: Option<&StoreName>,
) -> Result<Vec<StoreName>, Usage> {
    let all = settings.store_names();
    match chosen {
        None => Ok(all),
        Some(store) if all.contains(store) => Ok(vec![store.clone()]),
        Some(store) => {
            let known: Vec<_> = all.iter().map(ToString::to_string).collect();
            Err(Usage(format!(
                "no store is called {store}; {}",
                config::suggest(&store.to_string(), &known)
            )))
        }
    }
}

/// The private keys in the files of `--identity`, and in those that the configuration names.
pub fn keys(given: &[PathBuf], repo: Option<&Repository>) -> Result<Arc<Keys>, Usage> {
    let configured = repo.map_or(&[][..], |repo| repo.settings().identity_files());
    Keys::load(given, configured).map(Arc::new).map_err(|error| Usage(format!("{error:#}")))
}

fn sentence(text: String) -> String {
    if text.ends_with('?') { text } else { text + "." }
}
