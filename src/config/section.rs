//! Reads typed values out of one table, as leniently as is unambiguous.
//!
//! Errors about a value's kind never quote it, since it may be a secret.

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;

use figment::value::{Dict, Value};

use super::document::Document;
use super::error::{Error, suggest};
use crate::sys::program::Program;
use crate::sys::{Secret, text};

const QUOTES: [char; 2] = ['"', '\''];
/// The most jobs, and the most stores. Each job lists every store, so the work is their product.
const MAX_NAMED: usize = 256;

/// One table of a [`Document`].
pub struct Section<'a> {
    document: &'a Document,
    path: Vec<String>,
    values: Dict,
}

impl<'a> Section<'a> {
    /// The top level of the file.
    pub fn root(document: &'a Document) -> Self {
        Self { document, path: Vec::new(), values: document.values.clone() }
    }

    pub fn error(&self, key: &str, problem: impl Into<String>) -> Error {
        let path: Vec<_> = self.path.iter().map(String::as_str).chain([key]).collect();
        self.document.error(&path, problem)
    }

    pub fn folder(&self) -> &'a Path {
        self.document.folder()
    }

    pub fn keys(&self) -> Vec<String> {
        self.values.keys().cloned().collect()
    }

    pub fn remove(&mut self, key: &str) {
        self.values.remove(key);
    }

    /// Refuses keys that are not `known`. Call it first: a misspelt key explains a missing one.
    pub fn allow(&self, known: &[&str]) -> Result<(), Error> {
        let Some(unknown) = self.values.keys().find(|key| !known.contains(&key.as_str())) else {
            return Ok(());
        };
        let homes = [
            (&super::TOP_LEVEL_KEYS[..], "at the top of the file, before any [section]"),
            (&super::etcd::KEYS, "under [etcd]"),
            (&super::jobs::KEYS, "under [jobs.<name>]"),
            (&super::stores::all_keys(), "under [stores.<name>]"),
            (&super::encryption::KEYS, "under [encryption]"),
            (&super::metrics::KEYS, "under [metrics]"),
        ];
        let is_near = |key: &&str| strsim::damerau_levenshtein(key, unknown) == 1;
        let advice = match homes.iter().find(|(keys, _)| keys.contains(&unknown.as_str())) {
            Some((_, home)) if !known.iter().any(is_near) => format!("it belongs {home}"),
            _ => suggest(unknown, known),
        };
        Err(self.error(unknown, format!("unknown key; {advice}")))
    }

    pub fn is_table(&self, key: &str) -> bool {
        matches!(self.values.get(key), Some(Value::Dict(..)))
    }

    /// Takes out the table at `key`. An absent one counts as empty.
    pub fn section(&mut self, key: &str) -> Result<Self, Error> {
        let path = [self.path.as_slice(), &[key.to_owned()]].concat();
        let values = match self.values.remove(key) {
            None => Dict::new(),
            Some(Value::Dict(_, values)) => values,
            Some(_) => {
                return Err(
                    self.error(key, format!("must be a table, such as [{}]", path.join(".")))
                );
            }
        };
        Ok(Self { document: self.document, path, values })
    }

    /// A table of named tables, such as `[jobs.<name>]`.
    pub fn named_sections<N: FromStr<Err: Display>>(&mut self) -> Result<Vec<(N, Self)>, Error> {
        let keys = self.keys();
        if let Some(excess) = keys.get(MAX_NAMED) {
            return Err(self.error(excess, format!("is one too many; the limit is {MAX_NAMED}")));
        }
        let read = |key: String| {
            if !self.is_table(&key) {
                let problem =
                    format!("belongs under a name, as in [{}.<name>]", self.path.join("."));
                return Err(self.error(&key, problem));
            }
            let name = key.parse().map_err(|error: N::Err| self.error(&key, error.to_string()))?;
            Ok((name, self.section(&key)?))
        };
        keys.into_iter().map(read).collect()
    }

    /// A string, a whole number or a boolean, as text.
    pub fn text(&self, key: &str) -> Result<Option<String>, Error> {
        let Some(value) = self.values.get(key) else { return Ok(None) };
        scalar(value).map(Some).ok_or_else(|| {
            self.error(key, "must be a single value, such as text in quotes or a whole number")
        })
    }

    /// The trimmed text of `key`, through `parse`.
    pub fn with<T>(
        &self,
        key: &str,
        parse: impl FnOnce(&str) -> Result<T, String>,
    ) -> Result<Option<T>, Error> {
        self.text(key)?
            .map(|text| parse(text.trim()).map_err(|problem| self.error(key, problem)))
            .transpose()
    }

    pub fn parsed<T: FromStr<Err: Display>>(&self, key: &str) -> Result<Option<T>, Error> {
        self.with(key, |text| text.parse().map_err(|error: T::Err| error.to_string()))
    }

    pub fn count(&self, key: &str) -> Result<Option<usize>, Error> {
        self.with(key, |text| {
            text.parse().map_err(|_| format!("must be a whole number, 0 or more, not {text:?}"))
        })
    }

    pub fn duration(&self, key: &str) -> Result<Option<Duration>, Error> {
        self.with(key, text::parse_duration)
    }

    pub fn timeout(&self, key: &str) -> Result<Option<Duration>, Error> {
        match self.duration(key)? {
            Some(Duration::ZERO) => Err(self.error(key, "must be longer than 0s")),
            timeout => Ok(timeout),
        }
    }

    pub fn flag(&self, key: &str) -> Result<Option<bool>, Error> {
        self.choice(key, &[("true", true), ("false", false)])
    }

    pub fn choice<T: Copy>(&self, key: &str, choices: &[(&str, T)]) -> Result<Option<T>, Error> {
        self.with(key, |text| {
            let names: Vec<_> = choices.iter().map(|(name, _)| *name).collect();
            let chosen = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(text));
            chosen
                .map(|(_, value)| *value)
                .ok_or_else(|| format!("{text:?} is not one of: {}", names.join(", ")))
        })
    }

    pub fn path(&self, key: &str) -> Result<Option<PathBuf>, Error> {
        self.with(key, |text| self.resolve(text))
    }

    /// One path, or a list of them.
    pub fn paths(&self, key: &str) -> Result<Vec<PathBuf>, Error> {
        let resolve =
            |text: &String| self.resolve(text.trim()).map_err(|problem| self.error(key, problem));
        self.texts(key)?.iter().map(resolve).collect()
    }

    fn resolve(&self, text: &str) -> Result<PathBuf, String> {
        match text {
            "" => Err("must not be empty; remove it to get the default".to_owned()),
            _ if text.starts_with('~') => {
                Err("must be written out: `~` is not expanded".to_owned())
            }
            _ if text.contains(char::is_control) => {
                Err("must not hold control characters".to_owned())
            }
            // Collecting the components drops doubled and trailing slashes.
            _ => Ok(super::credentials::resolve(text)
                .unwrap_or_else(|| self.folder().join(text).components().collect())),
        }
    }

    /// One string or a list of them, each taken whole.
    pub fn texts(&self, key: &str) -> Result<Vec<String>, Error> {
        let items = match self.values.get(key) {
            None => Some(Vec::new()),
            Some(Value::Array(_, items)) => items.iter().map(scalar).collect(),
            Some(single) => scalar(single).map(|text| vec![text]),
        };
        items.ok_or_else(|| self.error(key, "must be a list of strings"))
    }

    /// A list, or one string with commas or newlines in it.
    pub fn list(&self, key: &str) -> Result<Option<Vec<String>>, Error> {
        if !self.values.contains_key(key) {
            return Ok(None);
        }
        let items = self.texts(key)?;
        // An environment variable may hold a list as TOML or JSON would write it.
        let items = items.iter().map(|text| text.trim()).map(|text| {
            text.strip_prefix('[')
                .and_then(|inner| inner.strip_suffix(']'))
                .filter(|inner| inner.contains(QUOTES))
                .unwrap_or(text)
        });
        let items = items
            .flat_map(|text| text.split([',', '\n']))
            .map(|item| item.trim().trim_matches(QUOTES));
        Ok(Some(items.filter(|item| !item.is_empty()).map(str::to_owned).collect()))
    }

    /// An argument list. Unlike in [`Self::list`], each word is taken exactly as it is written.
    pub fn program(&self, key: &str) -> Result<Option<Program>, Error> {
        let words = match self.values.get(key) {
            None => return Ok(None),
            Some(Value::Array(_, words)) => words.iter().map(scalar).collect(),
            Some(_) => None,
        };
        let words = words.ok_or_else(|| {
            let example = r#"["/usr/bin/program", "argument"]"#;
            self.error(key, format!("must be a list of words, such as {example}; no shell is run"))
        })?;
        Program::new(words, self.folder()).map(Some).map_err(|problem| self.error(key, problem))
    }

    /// The secret in `key`, or in the file that `key_file` names.
    pub fn secret(&self, key: &str) -> Result<Option<Secret>, Error> {
        let file_key = format!("{key}_file");
        match (self.values.get(key), self.path(&file_key)?) {
            (None, path) => Ok(path.map(Secret::File)),
            (Some(_), Some(_)) => {
                Err(self.error(key, format!("is set, and so is {file_key}; keep one of them")))
            }
            (Some(Value::String(_, text)), None) if text.is_empty() => {
                Err(self.error(key, "must not be empty"))
            }
            (Some(Value::String(_, text)), None) => Ok(Some(Secret::Inline(text.as_str().into()))),
            // As a number, 0x10 or 1_000 would silently become another secret.
            (Some(_), None) => Err(self.error(key, "must be text in quotes")),
        }
    }

    pub fn required<T>(
        &self,
        key: &str,
        read: impl FnOnce(&Self, &str) -> Result<Option<T>, Error>,
    ) -> Result<T, Error> {
        read(self, key)?.ok_or_else(|| self.error(key, "is required"))
    }

    /// The value of whichever of `keys` is set. It is an error to set two.
    pub fn one_of<'k, T>(
        &self,
        keys: impl IntoIterator<Item = (&'k str, Option<T>)>,
    ) -> Result<Option<T>, Error> {
        let mut set = keys.into_iter().filter_map(|(key, value)| Some((key, value?)));
        match (set.next(), set.next()) {
            (Some((first, _)), Some((second, _))) => {
                Err(self.error(second, format!("is set, and so is {first}; keep one of them")))
            }
            (only, _) => Ok(only.map(|(_, value)| value)),
        }
    }

    /// The values of two keys that only work together. It is an error to set just one.
    pub fn pair<A, B>(
        &self,
        (a_key, a): (&str, Option<A>),
        (b_key, b): (&str, Option<B>),
    ) -> Result<Option<(A, B)>, Error> {
        match (a, b) {
            (Some(_), None) => Err(self.error(a_key, format!("needs {b_key} too"))),
            (None, Some(_)) => Err(self.error(b_key, format!("needs {a_key} too"))),
            (a, b) => Ok(a.zip(b)),
        }
    }
}

fn scalar(value: &Value) -> Option<String> {
    match value {
        Value::String(_, text) => Some(text.clone()),
        Value::Bool(_, flag) => Some(flag.to_string()),
        _ => value.to_i128().map(|number| number.to_string()),
    }
}
