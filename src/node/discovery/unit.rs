//! The settings that systemd starts etcd with: `ExecStart=`, the environment, and their drop-ins.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use crate::node::entries;
use crate::node::flags::Flags;

pub const ETCD: &str = "etcd.service";
/// The folder for units and drop-ins that no package owns.
pub const ADMINISTRATORS: &str = "/etc/systemd/system";
/// Where systemd looks, the one that wins first.
const FOLDERS: [&str; 5] = [
    ADMINISTRATORS,
    "/run/systemd/system",
    "/usr/local/lib/systemd/system",
    "/usr/lib/systemd/system",
    "/lib/systemd/system",
];

pub fn file(name: &str) -> Option<PathBuf> {
    FOLDERS.iter().map(|folder| Path::new(folder).join(name)).find(|unit| unit.exists())
}

/// The unit's file, and then its drop-ins in the order in which they apply.
pub fn files(name: &str) -> Vec<PathBuf> {
    let folders = FOLDERS.map(Path::new);
    let Some(unit) = file(name) else { return Vec::new() };
    let drop_ins =
        folders.iter().rev().flat_map(|folder| entries(&folder.join(format!("{name}.d"))));
    let by_name: BTreeMap<_, _> = drop_ins
        .filter(|path| path.extension().is_some_and(|end| end == "conf"))
        .map(|path| (path.file_name().map(ToOwned::to_owned), path))
        .collect();
    std::iter::once(unit).chain(by_name.into_values()).collect()
}

/// What a unit's `[Service]` section says.
#[derive(Debug, Default)]
pub struct Unit {
    command: Vec<String>,
    pub environment: BTreeMap<String, String>,
    pub environment_files: Vec<PathBuf>,
    pub working_directory: Option<PathBuf>,
}

impl Unit {
    /// Applies one file on top of those before it. `host` is what `%H` stands for.
    pub fn apply(&mut self, text: &str, host: &str) {
        let lines = text.lines().map(str::trim).filter(|line| !line.starts_with(['#', ';']));
        let text = lines.collect::<Vec<_>>().join("\n").replace("\\\n", " ");
        let mut is_service = false;
        for line in text.lines() {
            if line.starts_with('[') {
                is_service = line == "[Service]";
            }
            let Some((key, value)) = line.split_once('=').filter(|_| is_service) else { continue };
            let value = fill_specifiers(value.trim(), host);
            let words = || shlex::split(&value).unwrap_or_default();
            match key.trim() {
                "ExecStart" => self.command = words(),
                "Environment" if value.is_empty() => self.environment.clear(),
                "Environment" => self.environment.extend(words().iter().filter_map(|word| {
                    word.split_once('=').map(|(name, value)| (name.to_owned(), value.to_owned()))
                })),
                "EnvironmentFile" if value.is_empty() => self.environment_files.clear(),
                "EnvironmentFile" => {
                    self.environment_files.push(value.trim_start_matches('-').into());
                }
                "WorkingDirectory" => {
                    self.working_directory = Some(value.trim_start_matches('-').into());
                }
                _ => {}
            }
        }
    }

    /// False for a shell or a container's runtime, whose flags and paths are not etcd's own.
    pub fn starts_etcd_itself(&self) -> bool {
        let program = self.command.first().map(|word| word.trim_start_matches(['-', '+', '!']));
        program.is_some_and(|program| Path::new(program).ends_with("etcd"))
    }

    /// Whether `ExecStart=` itself names a flag.
    pub fn has_flags(&self) -> bool {
        self.command.iter().skip(1).any(|word| word.starts_with('-'))
    }

    /// The settings in its command and its environment.
    pub fn flags(&self) -> Flags {
        let variables =
            self.environment.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        let flags = Flags::from_command(self.arguments().iter().map(String::as_str), variables);
        flags.running_in(self.working_directory.as_deref().unwrap_or(Path::new("/")))
    }

    /// etcd's arguments, with the variables filled in as systemd does it.
    pub fn arguments(&self) -> Vec<String> {
        let value = |name: &str| self.environment.get(name).map_or("", String::as_str);
        let fill =
            |part: &str| part.split_once('}').map(|(name, rest)| format!("{}{rest}", value(name)));
        let expand = |word: &String| {
            if let Some(name) = word.strip_prefix('$').filter(|name| !name.starts_with('{')) {
                return shlex::split(value(name)).unwrap_or_default();
            }
            let mut parts = word.split("${");
            let start = parts.next().unwrap_or_default().to_owned();
            vec![start + &parts.filter_map(fill).collect::<String>()]
        };
        self.command.iter().skip(1).flat_map(expand).collect()
    }
}

fn fill_specifiers(text: &str, host: &str) -> String {
    let short = host.split('.').next().unwrap_or_default();
    let known = [
        ("%H", host),
        ("%l", short),
        ("%p", "etcd"),
        ("%N", "etcd"),
        ("%S", "/var/lib"),
        ("%E", "/etc"),
    ];
    let fill = |part: &str| {
        known.iter().fold(part.to_owned(), |text, (sign, value)| text.replace(sign, value))
    };
    text.split("%%").map(fill).collect::<Vec<_>>().join("%")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_drop_in_replaces_the_command_and_variables_are_filled_in() {
        let mut unit = Unit::default();
        unit.apply("[Service]\nEnvironment=A=%l \"MORE=--debug --x=1\"\nExecStart=/usr/bin/docker run --name etcd", "a.b");
        assert!(!unit.starts_etcd_itself());
        unit.apply(
            "[Service]\r\nExecStart=\r\nExecStart=-/opt/etcd \\\r\n# --name no \\\r\n  --name ${A}-${B}1 $MORE $NONE \\\r\n  --data-dir '%S/my etcd'\r\n[Install]\r\nExecStart=/x",
            "a.b",
        );
        assert!(unit.starts_etcd_itself());
        assert_eq!(
            unit.arguments(),
            ["--name", "a-1", "--debug", "--x=1", "--data-dir", "/var/lib/my etcd"]
        );
    }
}
