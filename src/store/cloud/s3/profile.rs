//! The profiles in `~/.aws/config` and `~/.aws/credentials`.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::PathBuf;

use anyhow::Context;

use crate::store::cloud::client::variable;
use crate::sys::text_file;

pub type Profile = BTreeMap<String, String>;

#[derive(Default)]
pub struct Profiles {
    by_name: BTreeMap<String, Profile>,
    files: Vec<String>,
}

impl Profiles {
    pub fn read() -> anyhow::Result<Self> {
        let mut profiles = Self::default();
        // The later file wins.
        for (name, usual) in [
            ("AWS_CONFIG_FILE", ".aws/config"),
            ("AWS_SHARED_CREDENTIALS_FILE", ".aws/credentials"),
        ] {
            let in_home = || Some(std::env::home_dir()?.join(usual));
            let Some(path) = variable(name).map(PathBuf::from).or_else(in_home) else { continue };
            let file = path.display().to_string();
            match text_file::read(&path) {
                Ok(text) => profiles.add(&text),
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                // A service's sandbox may hide the home folder, which must not rule out a role.
                Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                    profiles.files.push(format!("{file} (permission denied)"));
                    continue;
                }
                Err(error) => return Err(error).context(format!("cannot read {file}")),
            }
            profiles.files.push(file);
        }
        Ok(profiles)
    }

    pub fn named(&self, name: &str) -> anyhow::Result<&Profile> {
        let missing = || format!("there is no profile {name:?} in {}", self.files.join(" or "));
        self.by_name.get(name).with_context(missing)
    }

    fn add(&mut self, text: &str) {
        let (mut current, mut nested_below) = (None, None);
        for line in text.lines() {
            let (indent, line) = (line.len() - line.trim_start().len(), line.trim());
            if line.is_empty() || line.starts_with(['#', ';']) {
                continue;
            }
            if let Some((header, _)) = line.strip_prefix('[').and_then(|rest| rest.split_once(']'))
            {
                let name = header.trim().strip_prefix("profile ").unwrap_or(header);
                current = Some(self.by_name.entry(name.trim().to_owned()).or_default());
                nested_below = None;
            } else if let (Some(profile), Some((key, value))) = (&mut current, line.split_once('='))
                && nested_below.is_none_or(|outer| indent <= outer)
            {
                // A key without a value, such as `s3 =`, opens a block of settings for one service.
                nested_below = value.is_empty().then_some(indent);
                if !value.is_empty() {
                    profile.insert(key.trim().to_lowercase(), value.trim().to_owned());
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_files_add_up_and_nested_settings_are_left_out() {
        let mut profiles = Profiles::default();
        profiles.add(
            "stray = 1\r\n[profile a] # note\r\nregion=one\r\ns3 =\r\n  region = two\r\nkey = old\r\n",
        );
        profiles.add("; note\n[ a ]\n  KEY = a=b \n[b]\nkey = other");
        let found: Vec<_> =
            profiles.named("a").unwrap().iter().map(|(k, v)| format!("{k}:{v}")).collect();
        assert_eq!(found, ["key:a=b", "region:one"]);
        assert!(profiles.named("c").is_err());
    }
}
