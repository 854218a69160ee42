//! A mistake in the configuration: where it is, which key, and what is wrong.

use std::fmt;
use std::path::PathBuf;

/// Where a setting was given.
#[derive(Debug)]
pub enum Place {
    File(PathBuf, Option<usize>),
    Variable(String),
}

/// A mistake in the configuration.
#[derive(Debug, thiserror::Error)]
pub struct Error {
    pub(super) place: Place,
    /// The dotted key, or nothing if the mistake is not about one key.
    pub(super) key: String,
    pub(super) problem: String,
}

impl Error {
    /// An error about the file as a whole, or about a line.
    pub(super) fn in_file(path: PathBuf, line: Option<usize>, problem: String) -> Self {
        Self { place: Place::File(path, line), key: String::new(), problem }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.place {
            Place::File(path, None) => write!(f, "{}: ", path.display())?,
            Place::File(path, Some(line)) => write!(f, "{}:{line}: ", path.display())?,
            Place::Variable(name) => write!(f, "environment variable {name}: ")?,
        }
        if !self.key.is_empty() {
            write!(f, "{}: ", self.key)?;
        }
        f.write_str(&self.problem)
    }
}

/// "did you mean …?" if one of `known` is close, else all of them.
pub fn suggest(wrong: &str, known: &[impl AsRef<str>]) -> String {
    // Comparing takes the product of the lengths, and no name is this long.
    let wrong = &wrong[..wrong.floor_char_boundary(256)];
    let known = || known.iter().map(AsRef::as_ref);
    let scores = known()
        .map(|name| (strsim::jaro_winkler(&wrong.to_lowercase(), &name.to_lowercase()), name));
    match scores.max_by(|a, b| a.0.total_cmp(&b.0)) {
        Some((score, nearest)) if score > 0.8 => format!("did you mean `{nearest}`?"),
        Some(_) => format!("expected one of: {}", known().collect::<Vec<_>>().join(", ")),
        None => "none is configured".to_owned(),
    }
}
