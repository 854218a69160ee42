//! The raw configuration: the file with the environment laid over it, and where each key came from.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use figment::Figment;
use figment::providers::Serialized;
use figment::value::Dict;
use toml::de::DeTable;
use tracing::warn;

use super::error::{Error, Place, suggest};
use super::{DEFAULT_PATH, TOP_LEVEL_KEYS, etcd, metrics, nesting};
use crate::sys::{text, text_file};

const VARIABLE_PREFIX: &str = "ETCD_SNAPSHOTD_";

/// The configuration's raw values, from the file and the environment.
#[derive(Clone)]
pub struct Document {
    path: PathBuf,
    text: String,
    pub(super) values: Dict,
    /// The environment variable behind each key that has one.
    variables: BTreeMap<String, String>,
}

impl Document {
    /// Reads the `named` file, which must exist, or else the default one, which need not.
    pub fn read(named: Option<&Path>) -> Result<Self, Error> {
        let given = named.unwrap_or(Path::new(DEFAULT_PATH));
        let path = std::path::absolute(given).unwrap_or_else(|_| given.to_owned());
        match text_file::read(&path) {
            Ok(text) => Self::parse(path, text),
            Err(error) if named.is_none() && error.kind() == io::ErrorKind::NotFound => {
                Self::parse(path, String::new())
            }
            Err(error) => Err(Error::in_file(path, None, format!("cannot read it: {error}"))),
        }
    }

    /// Parses `text` as the file at `path`, and lays the environment over it.
    pub fn parse(path: PathBuf, text: String) -> Result<Self, Error> {
        let mut document = Self { path, text, values: Dict::new(), variables: BTreeMap::new() };
        if let Some(offset) = nesting::too_deep_at(&document.text) {
            let line = document.line_at(offset).0;
            let problem = format!("it is nested over {} levels deep", nesting::MAX_DEPTH);
            return Err(Error::in_file(document.path, Some(line), problem));
        }
        let mut file: toml::Table =
            document.text.parse().map_err(|error| document.syntax_error(&error))?;

        let overrides = document.read_environment()?;
        // Either form of the password in the environment replaces both forms in the file.
        if overrides.keys().any(|key| key.starts_with("etcd.password"))
            && let Some(etcd) = file.get_mut("etcd").and_then(toml::Value::as_table_mut)
        {
            etcd.retain(|key, _| !matches!(key, "password" | "password_file"));
        }
        // Variables are merged as text, which keeps a password such as 007 from becoming a number.
        let mut layers = Figment::from(Serialized::defaults(file));
        for (key, value) in &overrides {
            layers = layers.merge(Serialized::default(key, value));
        }
        document.values = layers
            .extract()
            .map_err(|_| document.error(&[], "it holds a value of an unknown kind"))?;
        Ok(document)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Where relative paths start.
    pub fn folder(&self) -> &Path {
        self.path.parent().unwrap_or(Path::new("/"))
    }

    fn read_environment(&mut self) -> Result<BTreeMap<String, String>, Error> {
        let top_level = TOP_LEVEL_KEYS
            .iter()
            .filter(|key| !matches!(**key, "etcd" | "encryption" | "jobs" | "stores" | "metrics"));
        let keys = top_level
            .map(|key| (*key).to_owned())
            .chain(etcd::KEYS.map(|key| format!("etcd.{key}")))
            .chain(metrics::KEYS.map(|key| format!("metrics.{key}")));
        let known: BTreeMap<_, _> =
            keys.map(|key| (key.replace('.', "__").to_uppercase(), key)).collect();

        let mut overrides = BTreeMap::new();
        for (name, value) in std::env::vars_os() {
            let name = name.to_string_lossy().into_owned();
            let suffix = name.strip_prefix(VARIABLE_PREFIX).filter(|suffix| *suffix != "CONFIG");
            let Some(suffix) = suffix else { continue };
            // Others set such variables too: Kubernetes does, for a Service of this name.
            let Some(key) = known.get(suffix) else {
                let advice = suggest(suffix, &known.keys().collect::<Vec<_>>());
                warn!("ignoring the environment variable {name}; {advice}");
                continue;
            };
            self.variables.insert(key.clone(), name);
            let value = value.into_string().map_err(|_| self.error(&[key], "is not UTF-8 text"))?;
            overrides.insert(key.clone(), value);
        }
        Ok(overrides)
    }

    /// Whether the file or the environment sets `key`.
    pub fn sets(&self, key: &[&str]) -> bool {
        let Some((first, rest)) = key.split_first() else { return false };
        let top = self.values.get(*first);
        rest.iter().fold(top, |value, part| value?.as_dict()?.get(*part)).is_some()
    }

    /// An error about `key` that names the line or the environment variable that sets it.
    pub fn error(&self, key: &[&str], problem: impl Into<String>) -> Error {
        let dotted = text::one_line(&key.join("."));
        let line = || self.offset_of(key).map(|offset| self.line_at(offset).0);
        let place = match self.variables.get(&dotted) {
            Some(variable) => Place::Variable(variable.clone()),
            None => Place::File(self.path.clone(), line()),
        };
        Error { place, key: text::brief(&dotted), problem: text::one_line(&problem.into()) }
    }

    /// Where `key` is written, or else its nearest parent.
    fn offset_of(&self, key: &[&str]) -> Option<usize> {
        let root = DeTable::parse(&self.text).ok()?;
        let (mut table, mut offset) = (Some(root.get_ref()), None);
        for part in key {
            let entry =
                table.and_then(|table| table.iter().find(|(name, _)| name.get_ref() == part));
            let Some((name, value)) = entry else { break };
            (table, offset) = (value.get_ref().as_table(), Some(name.span().start));
        }
        offset
    }

    fn line_at(&self, offset: usize) -> (usize, &str) {
        let before = self.text.bytes().take(offset).filter(|byte| *byte == b'\n').count();
        (before + 1, self.text.lines().nth(before).unwrap_or_default())
    }

    /// A syntax error that names only the line's key. The parser's own quotes a possible secret.
    fn syntax_error(&self, error: &toml::de::Error) -> Error {
        let place = error.span().map(|span| self.line_at(span.start));
        let line = place.map_or("", |(_, line)| line);
        let is_a_key = |key: &&str| {
            key.len() < 32 && key.chars().all(|c| c.is_ascii_lowercase() || "_.-".contains(c))
        };
        let key =
            line.split_once('=').map(|(key, _)| key.trim()).filter(is_a_key).unwrap_or_default();
        let at_error = error.span().and_then(|span| self.text.get(span.start..)?.chars().next());
        let hint = if line.contains(['“', '”', '‘', '’']) {
            "; use straight quotes"
        } else if line.contains('\u{a0}') {
            "; the line holds a non-breaking space, so type its spaces again"
        } else if line.contains(['\u{feff}', '\u{200b}']) {
            "; the line holds an invisible character, such as a byte order mark, so type it again"
        } else if at_error.is_some_and(|c| c.is_alphabetic() && !c.is_ascii()) {
            "; put keys and values with letters beyond ASCII in quotes"
        } else if line.contains('\\') {
            "; a backslash starts an escape inside \"double quotes\", and `*` needs none"
        } else {
            ""
        };
        Error {
            place: Place::File(self.path.clone(), place.map(|(number, _)| number)),
            key: key.to_owned(),
            problem: format!("not valid TOML: {}{hint}", text::one_line(error.message())),
        }
    }
}
