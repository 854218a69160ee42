//! Finds the etcd on this machine, from whatever starts it.

pub mod unit;

use std::io;
use std::path::{Path, PathBuf};

use self::unit::Unit;
use super::flags::{self, Flags};
use super::services::Component;
use super::{LocalEtcd, MANIFEST_FOLDERS, MANIFESTS, Manager, api_server, entries, member_process};
use crate::etcd::{DEFAULT_PORT, Endpoint, Identity, Security};
use crate::sys::net::Certificate;
use crate::sys::{Instance, text_file, yaml};

const KUBEADM_PKI: &str = "/etc/kubernetes/pki/etcd";
/// Each distribution, and the service that runs its server.
const RANCHER: [(&str, &str); 2] = [("k3s", "k3s"), ("rke2", "rke2-server")];
const DEBIAN_DEFAULTS: &str = "/etc/default/etcd";
const ENVIRONMENT_FILES: [&str; 4] =
    [DEBIAN_DEFAULTS, "/etc/etcd/etcd.conf", "/etc/etcd/etcd.env", "/etc/etcd.env"];
const SERVICE_FOLDER: &str = "/etc/etcd";

/// Finds the local etcd's settings, or falls back to plain loopback. Unreadable files are noted.
/// An instance finds nothing, since it would find the host's main etcd and not its own.
pub fn discover() -> LocalEtcd {
    if Instance::current().is_some() {
        return Flags::default()
            .into_local_etcd("the defaults, since an instance looks for no etcd");
    }
    find(Search::default())
}

/// What discovery would find if the file at `path` held `text`.
pub(super) fn discover_with(path: &Path, text: &str) -> LocalEtcd {
    find(Search { edited: Some((path.to_owned(), text.to_owned())), ..Search::default() })
}

fn find(mut search: Search) -> LocalEtcd {
    let [manifests, held, stopped @ ..] = MANIFEST_FOLDERS;
    let (running, stopped) =
        (search.process(), stopped.iter().find_map(|folder| search.kubeadm(folder)));
    // A unit or a default says nothing about an etcd that runs on other data.
    let fits =
        |etcd: &LocalEtcd| running.as_ref().is_none_or(|running| running.data_dir == etcd.data_dir);
    let (configured_unit, bare_unit) = match search.unit().filter(|(etcd, _)| fits(etcd)) {
        // Beside a stopped manifest, either of the two may be the one that is left over.
        Some((etcd, UnitSettings::Given)) => {
            (Some(LocalEtcd { manager: etcd.manager.filter(|_| stopped.is_none()), ..etcd }), None)
        }
        bare => (None, bare.map(|(etcd, _)| etcd)),
    };
    let debian = Path::new(DEBIAN_DEFAULTS).exists().then(|| debian(Flags::default())).filter(fits);
    // Files that start etcd come first, then files that a repair moved aside, and then mere defaults.
    let found = (search.kubeadm(manifests))
        .or_else(|| search.kubeadm(held))
        .or_else(|| search.rancher())
        .or(configured_unit)
        .or_else(|| search.service())
        .or(stopped)
        .or_else(bare_kubeadm_pki)
        .or(bare_unit)
        .or(debian)
        .or(running)
        .or_else(api_server::external_etcd)
        .unwrap_or_else(|| {
            Flags::default().into_local_etcd("the defaults, since no etcd's settings were found")
        });
    search.unreadable.sort();
    search.unreadable.dedup();
    LocalEtcd { other_manifests: other_manifests(&found), unreadable: search.unreadable, ..found }
}

/// Whether anybody has configured a unit, or it is as a package installed it.
enum UnitSettings {
    Given,
    Defaults,
}

#[derive(Default)]
struct Search {
    unreadable: Vec<String>,
    /// A file, and the text to take for it.
    edited: Option<(PathBuf, String)>,
}

impl Search {
    fn read<T>(&mut self, path: &Path, parse: impl FnOnce(&str) -> Result<T, String>) -> Option<T> {
        let edited = self.edited.as_ref().filter(|(file, _)| file == path);
        let parsed =
            match edited.map_or_else(|| text_file::read(path), |(_, text)| Ok(text.clone())) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => return None,
                text => text.map_err(|error| error.to_string()).and_then(|text| parse(&text)),
            };
        parsed
            .map_err(|problem| self.unreadable.push(format!("{}: {problem}", path.display())))
            .ok()
    }

    /// The settings from `source`, or in the `--config-file` that they name: then etcd ignores the rest.
    fn effective(&mut self, source: &Path, flags: Flags) -> Option<(PathBuf, Flags)> {
        match flags.path("config-file") {
            Some(file) => self.read(&file, Flags::from_yaml).map(|own| (file, own.inside(flags))),
            None => Some((source.to_owned(), flags)),
        }
    }

    fn kubeadm(&mut self, folder: &str) -> Option<LocalEtcd> {
        let path = Path::new(folder).join("etcd.yaml");
        let flags = self.read(&path, Flags::from_pod)?;
        let etcd = describe(self.effective(&path, flags)?.1, &path);
        let beside_the_server = etcd.server_cert.as_deref().and_then(Path::parent);
        let own = beside_the_server.and_then(|folder| identity(folder, "healthcheck-client"));
        Some(LocalEtcd { identity: own.or(etcd.identity), manager: Some(Manager::Kubelet), ..etcd })
    }

    fn rancher(&mut self) -> Option<LocalEtcd> {
        RANCHER.into_iter().find_map(|(name, service)| {
            let config = Path::new("/etc/rancher").join(name).join("config.yaml");
            let files = std::iter::once(config.clone())
                .chain(yaml_files(&config.with_added_extension("d")));
            let moved = files
                .filter_map(|file| self.read(&file, Flags::from_yaml)?.path("data-dir"))
                .last();
            let server =
                moved.unwrap_or_else(|| Path::new("/var/lib/rancher").join(name)).join("server");
            // The certificates exist even when the server stores its data in SQLite.
            let (data, tls) = (server.join("db/etcd"), server.join("tls/etcd"));
            let flags = self
                .read(&data.join("config"), Flags::from_yaml)
                .or_else(|| data.join("member").exists().then(Flags::default))?;
            Some(LocalEtcd {
                endpoints: vec![flags.endpoint().unwrap_or(Endpoint::loopback(Security::Tls))],
                ca_file: Some(tls.join("server-ca.crt")),
                identity: identity(&tls, "client").or_else(|| identity(&tls, "server-client")),
                manager: Some(Manager::Rancher(service)),
                ..flags.into_local_etcd(&server.display().to_string())
            })
        })
    }

    fn unit(&mut self) -> Option<(LocalEtcd, UnitSettings)> {
        let (files, mut unit) = (unit::files(unit::ETCD), Unit::default());
        for file in &files {
            unit.apply(&self.read(file, |text| Ok(text.to_owned()))?, &host_name());
        }
        let (mut source, mut is_given) =
            (files.first().filter(|_| unit.starts_etcd_itself())?.clone(), unit.has_flags());
        for file in unit.environment_files.clone() {
            let Some(text) = self.read(&file, |text| Ok(text.to_owned())) else { continue };
            unit.environment.extend(flags::variables(&text));
            is_given |=
                Flags::from_environment_or_yaml(&text).is_ok_and(|flags| flags.describe_a_server());
            // The source is where an operator would change a setting.
            if !unit.has_flags() {
                source = file;
            }
        }
        let (source, flags) = self.effective(&source, unit.flags())?;
        let settings = if is_given || flags.endpoint().is_some() {
            UnitSettings::Given
        } else {
            UnitSettings::Defaults
        };
        Some((LocalEtcd { manager: Some(Manager::Systemd), ..describe(flags, &source) }, settings))
    }

    /// The usual files of a service whose unit cannot be read, or starts etcd through another program.
    fn service(&mut self) -> Option<LocalEtcd> {
        let files = ENVIRONMENT_FILES
            .iter()
            .map(PathBuf::from)
            .chain(yaml_files(Path::new(SERVICE_FOLDER)));
        let mut found = files.filter_map(|path| {
            let flags = self.read(&path, Flags::from_environment_or_yaml)?;
            self.effective(&path, flags)
        });
        let (path, flags) = found.find(|(_, flags)| flags.describe_a_server())?;
        Some(if path == Path::new(DEBIAN_DEFAULTS) {
            debian(flags)
        } else {
            describe(flags, &path)
        })
    }

    /// Only on etcd's own port, since one on another port may well be some application's.
    fn process(&mut self) -> Option<LocalEtcd> {
        let (source, flags) =
            self.effective(Path::new("the running etcd"), member_process::flags(DEFAULT_PORT)?)?;
        Some(LocalEtcd { manager: Some(Manager::Unknown), ..describe(flags, &source) })
    }
}

/// Describes the etcd with these settings, and picks a name and a client certificate that it accepts.
fn describe(flags: Flags, source: &Path) -> LocalEtcd {
    let peer = flags.peer_identity();
    let mut etcd = flags.into_local_etcd(&source.display().to_string());
    let allows_clients = |identity: &Identity| {
        Certificate::ask(&identity.cert_file, |one: &Certificate<'_>| one.allows_clients())
    };
    if etcd.identity.as_ref().and_then(allows_clients) == Some(false) {
        etcd.identity = peer.filter(|peer| allows_clients(peer) == Some(true)).or(etcd.identity);
    }
    let names = etcd
        .server_cert
        .as_ref()
        .and_then(|file| Certificate::ask(file, |one: &Certificate<'_>| one.names()));
    let names = names.filter(|names| {
        etcd.endpoints.iter().all(|endpoint| !names.iter().any(|name| name == endpoint.host()))
    });
    etcd.server_name = names.into_iter().flatten().find_map(|name| name.try_into().ok());
    etcd
}

/// The other files that start `own`, or another program of the control plane. The kubelet runs every
/// file whose name has no dot in front.
fn other_manifests(own: &LocalEtcd) -> Vec<(Component, PathBuf)> {
    let is_own = |pod: Flags| {
        let port = pod.endpoint().and_then(|endpoint| endpoint.port());
        (port.is_some() && own.endpoints.iter().any(|endpoint| endpoint.port() == port))
            || (own.data_dir.is_some() && pod.path("data-dir") == own.data_dir)
    };
    let started_by = |path: PathBuf| {
        let is_run = !path.file_name()?.to_string_lossy().starts_with('.') && path.is_file();
        let text = is_run.then(|| text_file::read(&path))?.ok()?;
        let pod = yaml::parse(&text).ok()?;
        let is_started = |component: &Component| match component {
            Component::Etcd => Flags::from_pod(&text).is_ok_and(is_own),
            _ => pod["metadata"]["name"].as_str() == Some(component.name()),
        };
        let component = Component::ALL.into_iter().find(is_started)?;
        (path != component.manifest_in(MANIFESTS)).then_some((component, path))
    };
    let mut files: Vec<_> = entries(Path::new(MANIFESTS)).collect();
    files.sort();
    files.into_iter().filter_map(started_by).collect()
}

fn yaml_files(folder: &Path) -> Vec<PathBuf> {
    let mut files: Vec<_> = entries(folder).collect();
    files.retain(|path| path.extension().is_some_and(|end| end == "yml" || end == "yaml"));
    files.sort();
    files
}

pub(super) fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

/// Adds the defaults that Debian's unit sets.
fn debian(mut flags: Flags) -> LocalEtcd {
    flags.or_insert("name", &host_name());
    flags.or_insert("data-dir", "/var/lib/etcd/default");
    describe(flags, Path::new(DEBIAN_DEFAULTS))
}

/// Goes by kubeadm's certificates alone, since a repair may have moved the manifest anywhere.
fn bare_kubeadm_pki() -> Option<LocalEtcd> {
    let pki = Path::new(KUBEADM_PKI);
    Some(LocalEtcd {
        endpoints: vec![Endpoint::loopback(Security::Tls)],
        ca_file: Some(pki.join("ca.crt")),
        identity: Some(identity(pki, "healthcheck-client")?),
        ..Flags::default().into_local_etcd(KUBEADM_PKI)
    })
}

fn identity(folder: &Path, name: &str) -> Option<Identity> {
    let [cert_file, key_file] = ["crt", "key"].map(|end| folder.join(name).with_extension(end));
    cert_file.exists().then_some(Identity { cert_file, key_file })
}
