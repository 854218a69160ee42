//! Changes the settings with which the local etcd joins a cluster, in the file that holds them.
//!
//! Only the lines in question change. An edit counts only if discovery then finds exactly what it
//! found before, but for those settings.

use std::fs;
use std::io::Write;
use std::os::unix::fs::{MetadataExt, fchown};
use std::path::{Path, PathBuf};

use anyhow::Context;
use jiff::Timestamp;

use super::discovery::{self, unit};
use super::{Bootstrap, LocalEtcd, Manager};
use crate::sys::durable::{self, IoContext, Staged};
use crate::sys::{text, text_file};

/// The new text of one file.
pub struct Edit {
    pub path: PathBuf,
    text: String,
}

/// The ways in which files spell a setting.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Syntax {
    /// `- --flag=value`, in a static pod.
    ListItem,
    /// `--flag=value` or `--flag value`, among others on a line.
    CommandLine,
    /// `ETCD_FLAG=value`
    Variable,
    /// `flag: value`
    Key,
}

/// The edit that makes etcd join `initial_cluster`, or `None` if it does so already.
pub fn for_joining(local: &LocalEtcd, initial_cluster: &str) -> anyhow::Result<Option<Edit>> {
    let bootstrap = Bootstrap {
        initial_cluster: initial_cluster.split(',').map(str::to_owned).collect(),
        joins_existing: true,
        forces_new_cluster: false,
    };
    if local.bootstrap == bootstrap {
        return Ok(None);
    }
    let mut settings =
        vec![("initial-cluster", initial_cluster), ("initial-cluster-state", "existing")];
    settings.extend(local.bootstrap.forces_new_cluster.then_some(("force-new-cluster", "false")));
    let wanted = LocalEtcd { bootstrap, ..local.clone() };

    let mut paths = vec![PathBuf::from(&local.source)];
    let syntaxes: &[_] = if local.manager == Some(Manager::Kubelet) {
        &[Syntax::ListItem]
    } else {
        paths.extend(unit::files(unit::ETCD).into_iter().skip(1));
        &[Syntax::CommandLine, Syntax::Variable, Syntax::Key]
    };
    let candidates =
        paths.iter().flat_map(|path| syntaxes.iter().map(move |syntax| (path, syntax)));
    let mut edits = candidates.filter_map(|(path, syntax)| {
        let old = text_file::read(path).ok()?;
        let text =
            settings.iter().try_fold(old, |text, (flag, value)| syntax.set(&text, flag, value))?;
        Some(Edit { path: path.clone(), text })
    });
    let is_plain =
        initial_cluster.chars().all(|c| c.is_ascii_alphanumeric() || "._-=,:/[]".contains(c));
    let found =
        edits.find(|edit| is_plain && discovery::discover_with(&edit.path, &edit.text) == wanted);
    found.map(Some).with_context(|| {
        format!(
            "cannot safely edit {}, so nothing was changed; run this without --apply, and edit it by hand",
            local.source
        )
    })
}

impl Edit {
    /// Replaces the file atomically, and returns where in `folder` the old one is kept.
    pub fn apply(&self, folder: &Path) -> anyhow::Result<PathBuf> {
        let path = self.path.canonicalize().cannot("find", &self.path)?;
        let stamp = Timestamp::now().strftime("before-join-%Y%m%dT%H%M%SZ").to_string();
        let copy = folder.join(path.file_name().unwrap_or_default()).with_added_extension(stamp);
        durable::write(&copy, &fs::read(&path).cannot("read", &path)?)?;

        let (old, mut new) = (path.metadata().cannot("read", &path)?, Staged::new(&path)?);
        new.write_all(self.text.as_bytes())?;
        fchown(new.file(), Some(old.uid()), Some(old.gid())).cannot("keep the owner of", &path)?;
        new.file().set_permissions(old.permissions()).cannot("keep the mode of", &path)?;
        new.publish()?;
        Ok(copy)
    }
}

impl Syntax {
    /// `text` with `flag` set, or `None` if it is not of this syntax.
    fn set(self, text: &str, flag: &str, value: &str) -> Option<String> {
        let newline = if text.contains("\r\n") { "\r\n" } else { "\n" };
        let mut lines: Vec<_> = text.lines().map(str::to_owned).collect();
        let mut is_set = false;
        for line in lines.iter_mut().filter(|line| !line.trim_start().starts_with('#')) {
            if let Some(new) = self.replace(line, flag, value) {
                (*line, is_set) = (new, true);
            }
        }
        if !is_set {
            self.add(&mut lines, flag, value)?;
        }
        Some(lines.join(newline) + newline)
    }

    /// The new line, if this one sets `flag`.
    fn replace(self, line: &str, flag: &str, value: &str) -> Option<String> {
        match self {
            Self::ListItem | Self::CommandLine => {
                let name = format!("--{flag}");
                let is_whole = |(start, _): &(usize, &str)| {
                    line[start + name.len()..]
                        .chars()
                        .next()
                        .is_none_or(|next| "= \"'".contains(next))
                };
                let (start, _) = line.match_indices(&name).find(is_whole)?;
                let rest = &line[start + name.len()..];
                let old = rest.trim_start_matches(['=', ' ']);
                let has_value = rest.starts_with('=')
                    || (rest.starts_with(' ') && !old.starts_with(['-', '\\', '#']));
                let end = match old.chars().next() {
                    Some(quote @ ('"' | '\'')) => old[1..].find(quote).map(|end| end + 2),
                    _ => old.find([' ', '"', '\'', '\\']),
                };
                let rest = if has_value { &old[end.unwrap_or(old.len())..] } else { rest };
                Some(format!("{}{name}={value}{rest}", &line[..start]))
            }
            Self::Variable => {
                let (name, _) = line.split_once('=')?;
                (name.trim().trim_start_matches("export ") == variable(flag))
                    .then(|| format!("{name}={}", text::shell([value])))
            }
            Self::Key => (line.split_once(':')?.0 == flag).then(|| key(flag, value)),
        }
    }

    fn add(self, lines: &mut Vec<String>, flag: &str, value: &str) -> Option<()> {
        let is_setting = |line: &String| !line.trim_start().starts_with('#');
        match self {
            Self::ListItem => {
                let at = lines
                    .iter()
                    .position(|line| is_setting(line) && line.contains("--data-dir"))?;
                let indent = &lines[at][..lines[at].find("- ")?];
                lines.insert(at, format!("{indent}- --{flag}={value}"));
            }
            Self::CommandLine => {
                // etcd refuses a setting that is both a flag and a variable, so flags stay together.
                let line = lines
                    .iter_mut()
                    .find(|line| is_setting(line) && line.contains("--initial-cluster="))?;
                line.insert_str(line.find("--initial-cluster=")?, &format!("--{flag}={value} "));
            }
            Self::Variable if lines.iter().all(|line| !line.starts_with('[') && !is_yaml(line)) => {
                lines.push(format!("{}={}", variable(flag), text::shell([value])));
            }
            Self::Key if lines.iter().any(|line| is_yaml(line)) => lines.push(key(flag, value)),
            Self::Variable | Self::Key => return None,
        }
        Some(())
    }
}

fn variable(flag: &str) -> String {
    format!("ETCD_{}", flag.to_uppercase().replace('-', "_"))
}

fn key(flag: &str, value: &str) -> String {
    if value == "false" { format!("{flag}: false") } else { format!("{flag}: '{value}'") }
}

fn is_yaml(line: &str) -> bool {
    line.split_once(": ")
        .is_some_and(|(key, _)| key.chars().all(|c| c.is_ascii_lowercase() || c == '-'))
}

#[cfg(test)]
mod tests {
    use super::Syntax::{CommandLine, Key, ListItem, Variable};

    #[test]
    fn only_the_setting_changes_however_it_was_typed() {
        let cases = [
            (
                ListItem,
                "  - --initial-cluster=a\n  - --data-dir=/d\n",
                "  - --initial-cluster=b\n  - --initial-cluster-state=existing\n  - --data-dir=/d\n",
            ),
            (
                ListItem,
                "- \"--initial-cluster-state=new\" # x\r\n- '--initial-cluster=a'\r\n",
                "- \"--initial-cluster-state=existing\" # x\r\n- '--initial-cluster=b'\r\n",
            ),
            (
                CommandLine,
                "etcd \\\n --initial-cluster-token t --initial-cluster a \\\n --name n",
                "etcd \\\n --initial-cluster-token t --initial-cluster-state=existing --initial-cluster=b \\\n --name n\n",
            ),
            (
                CommandLine,
                "etcd --initial-cluster=\"a\" --initial-cluster-state new\n",
                "etcd --initial-cluster=b --initial-cluster-state=existing\n",
            ),
            (
                Variable,
                "# ETCD_INITIAL_CLUSTER_STATE=new\nexport ETCD_INITIAL_CLUSTER=\"a\"",
                "# ETCD_INITIAL_CLUSTER_STATE=new\nexport ETCD_INITIAL_CLUSTER=b\nETCD_INITIAL_CLUSTER_STATE=existing\n",
            ),
            (
                Key,
                "name: n\ninitial-cluster: a\n",
                "name: n\ninitial-cluster: 'b'\ninitial-cluster-state: 'existing'\n",
            ),
        ];
        for (syntax, before, after) in cases {
            let half = syntax.set(before, "initial-cluster", "b").unwrap();
            assert_eq!(syntax.set(&half, "initial-cluster-state", "existing").unwrap(), after);
        }
    }
}
