//! kubeadm's configuration for a rebuild: what the cluster kept of its own, and what the operator adds.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, ensure};
use yaml_rust2::{Yaml, YamlEmitter};

use super::Options;
use crate::kubernetes::{Extent, Object};
use crate::node::api_server::{ENCRYPTION_FLAG, KUBEADM_PKI};
use crate::restore::inspect::OpenKeyspace;
use crate::sys::durable::IoContext;
use crate::sys::{text_file, yaml};

const CLUSTER: &str = "ClusterConfiguration";
const INIT: &str = "InitConfiguration";
/// Each `ConfigMap` in kube-system that holds a document, and the document's key in it.
const STORED: [(&str, &str); 2] = [("kubeadm-config", CLUSTER), ("kubelet-config", "kubelet")];

pub struct Config {
    /// The text of each document, by its kind.
    documents: BTreeMap<String, String>,
    cluster: Yaml,
}

impl Config {
    pub fn new(backup: &OpenKeyspace, options: &Options) -> anyhow::Result<Self> {
        let mut texts = Vec::new();
        for (name, field) in STORED {
            // The API server's prefix may be any.
            let ending = format!("/configmaps/kube-system/{name}");
            let entries =
                backup.keyspace.entries(backup.revision, |key| key.ends_with(ending.as_bytes()))?;
            // One that is encrypted at rest counts as missing.
            if let Some(entry) = entries.values().next()
                && let Ok(map) = Object::decode(&backup.keyspace.value(entry)?, Extent::Whole)
            {
                texts.extend(map.value()["data"][field].as_str().map(str::to_owned));
            }
        }
        if let Some(path) = &options.kubeadm_config {
            texts.extend(split(&text_file::read(path).cannot("read", path)?));
        }
        Self::from_documents(texts, options.advertise_address)
    }

    /// A later document replaces an earlier one of its kind.
    fn from_documents(texts: Vec<String>, address: Option<IpAddr>) -> anyhow::Result<Self> {
        let parse = |text: &str| {
            yaml::parse(text).map_err(|problem| anyhow!("in a document for kubeadm, {problem}"))
        };
        let mut documents = BTreeMap::new();
        for text in texts {
            match parse(&text)? {
                Yaml::Null | Yaml::BadValue => {}
                document => {
                    let kind = document["kind"]
                        .as_str()
                        .context("a document for kubeadm has no `kind`")?;
                    documents.insert(kind.to_owned(), text);
                }
            }
        }
        let cluster = parse(documents.get(CLUSTER).context(
            "the backup has no ConfigMap kube-system/kubeadm-config that can be read; give the cluster's ClusterConfiguration with --kubeadm-config",
        )?)?;
        ensure!(
            cluster["etcd"]["external"].is_badvalue(),
            "this cluster's etcd is external, so restore it on its own machines with `etcd-snapshotd cluster restore`"
        );
        if let Some(address) = address {
            let version = cluster["apiVersion"].as_str().unwrap_or_default();
            let given = documents
                .remove(INIT)
                .unwrap_or_else(|| format!("{{apiVersion: {version}, kind: {INIT}}}"));
            let init = parse(&given)?;
            let endpoint = with(
                init["localAPIEndpoint"].clone(),
                "advertiseAddress",
                Yaml::String(address.to_string()),
            );
            documents.insert(INIT.to_owned(), emit(&with(init, "localAPIEndpoint", endpoint))?);
        }
        Ok(Self { documents, cluster })
    }

    pub fn text(&self) -> String {
        self.documents
            .values()
            .map(|text| text.trim_end().to_owned() + "\n")
            .collect::<Vec<_>>()
            .join("---\n")
    }

    pub fn version(&self) -> Option<&str> {
        self.cluster["kubernetesVersion"].as_str()
    }

    /// The name that all clients use. Without one, they use the first node's address.
    pub fn endpoint(&self) -> Option<&str> {
        self.cluster["controlPlaneEndpoint"].as_str().filter(|endpoint| !endpoint.is_empty())
    }

    pub(super) fn pki(&self) -> &Path {
        Path::new(self.cluster["certificatesDir"].as_str().unwrap_or(KUBEADM_PKI))
    }

    pub(super) fn data_dir(&self) -> PathBuf {
        self.cluster["etcd"]["local"]["dataDir"].as_str().unwrap_or("/var/lib/etcd").into()
    }

    /// The host's paths that the control plane mounts beside kubeadm's own, each with its `pathType`.
    pub(super) fn volumes(&self) -> impl Iterator<Item = (&Path, &str)> {
        let lists = ["apiServer", "controllerManager", "scheduler"]
            .map(|one| self.cluster[one]["extraVolumes"].as_vec());
        lists.into_iter().flatten().flatten().filter_map(|volume| {
            Some((
                Path::new(volume["hostPath"].as_str()?),
                volume["pathType"].as_str().unwrap_or_default(),
            ))
        })
    }

    /// The files in those volumes that the API server's flags name, as the host sees them.
    pub(super) fn named_files(&self) -> Vec<(&str, PathBuf)> {
        let server = &self.cluster["apiServer"];
        // A list since kubeadm's v1beta4, and a mapping before.
        let listed = server["extraArgs"]
            .as_vec()
            .into_iter()
            .flatten()
            .map(|one| (&one["name"], &one["value"]));
        let flags = listed.chain(server["extraArgs"].as_hash().into_iter().flatten());
        let flags =
            flags.filter_map(|(name, value)| Some((name.as_str()?, Path::new(value.as_str()?))));
        let on_the_host = |path: &Path| {
            let mut volumes = server["extraVolumes"].as_vec().into_iter().flatten();
            let mounted = volumes.find_map(|volume| {
                let below = path.strip_prefix(volume["mountPath"].as_str()?).ok()?;
                Some(Path::new(volume["hostPath"].as_str()?).join(below).components().collect())
            });
            mounted.or_else(|| path.starts_with(self.pki()).then(|| path.to_owned()))
        };
        let read = flags.filter(|(name, _)| name.ends_with("-file") || name.ends_with("-config"));
        read.filter_map(|(name, path)| Some((name, on_the_host(path)?))).collect()
    }

    /// The file of keys for encryption at rest. If only the old manifest named one, it is added here,
    /// since Kubernetes' own guide has people edit the manifest.
    pub(super) fn keep_encryption(
        &mut self,
        in_manifest: Option<PathBuf>,
    ) -> anyhow::Result<Option<PathBuf>> {
        if let Some((_, file)) =
            self.named_files().into_iter().find(|(name, _)| *name == ENCRYPTION_FLAG)
        {
            return Ok(Some(file));
        }
        let Some(file) = in_manifest else { return Ok(None) };
        let string = |text: &str| Yaml::String(text.to_owned());
        let mapping = |fields: &[(&str, Yaml)]| {
            Yaml::Hash(fields.iter().map(|(key, value)| (string(key), value.clone())).collect())
        };
        let push =
            |list: &Yaml, item| Yaml::Array(list.clone().into_iter().chain([item]).collect());
        let (server, path) = (&self.cluster["apiServer"], string(&file.to_string_lossy()));
        let flags =
            if self.cluster["apiVersion"].as_str().is_some_and(|it| it.ends_with("/v1beta3")) {
                with(server["extraArgs"].clone(), ENCRYPTION_FLAG, path.clone())
            } else {
                push(
                    &server["extraArgs"],
                    mapping(&[("name", string(ENCRYPTION_FLAG)), ("value", path.clone())]),
                )
            };
        let volume = [
            ("name", string(ENCRYPTION_FLAG)),
            ("hostPath", path.clone()),
            ("mountPath", path),
            ("readOnly", Yaml::Boolean(true)),
        ];
        let mut new = with(server.clone(), "extraArgs", flags);
        if !file.starts_with(self.pki()) {
            new = with(new, "extraVolumes", push(&server["extraVolumes"], mapping(&volume)));
        }
        self.cluster = with(self.cluster.clone(), "apiServer", new);
        self.documents.insert(CLUSTER.to_owned(), emit(&self.cluster)?);
        Ok(Some(file))
    }

    /// The folders without which the kubelet starts no pod, such as an audit log's.
    pub(super) fn needed_folders(&self) -> Vec<&Path> {
        self.volumes().filter(|(_, kind)| *kind == "Directory").map(|(path, _)| path).collect()
    }

    /// The add-ons are in the backup. `bootstrap-token` is needed only to publish a new address.
    pub(super) fn phases_to_skip(&self) -> &'static str {
        if self.endpoint().is_some() {
            "preflight,addon,show-join-command,bootstrap-token"
        } else {
            "preflight,addon,show-join-command"
        }
    }
}

fn emit(document: &Yaml) -> anyhow::Result<String> {
    let mut text = String::new();
    YamlEmitter::new(&mut text).dump(document)?;
    Ok(text.trim_start_matches("---\n").to_owned())
}

fn with(mapping: Yaml, key: &str, value: Yaml) -> Yaml {
    let mut mapping = mapping.into_hash().unwrap_or_default();
    mapping.insert(Yaml::String(key.to_owned()), value);
    Yaml::Hash(mapping)
}

/// Splits a file into its documents, as kubeadm does.
fn split(text: &str) -> Vec<String> {
    let lines: Vec<_> = text.lines().collect();
    lines.split(|line| line.starts_with("---")).map(|document| document.join("\n")).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_operators_documents_replace_their_kind_and_keep_the_address() {
        let file = "# mine\r\n---\r\nkind: ClusterConfiguration\r\nkubernetesVersion: v2\r\n--- \r\nkind: InitConfiguration\r\nlocalAPIEndpoint: {bindPort: 443}\r\n";
        let stored = "kind: ClusterConfiguration\nkubernetesVersion: v1".to_owned();
        let texts = [vec![stored], split(file)].concat();
        let config = Config::from_documents(texts, "192.0.2.9".parse().ok()).unwrap();
        assert_eq!(config.version(), Some("v2"));
        let init = yaml::parse(&split(&config.text())[1]).unwrap();
        assert_eq!(init["localAPIEndpoint"]["bindPort"].as_i64(), Some(443));
        assert_eq!(init["localAPIEndpoint"]["advertiseAddress"].as_str(), Some("192.0.2.9"));
    }
}
