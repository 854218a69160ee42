//! The API server's encryption at rest: which keys a database needs, and decrypting with them.

use std::collections::{BTreeMap, BTreeSet};
use std::{fmt, io};

use aws_lc_rs::{aead, cipher};
use base64::Engine;
use base64::alphabet::STANDARD;
use base64::engine::general_purpose::{GeneralPurpose, PAD};
use crypto_secretbox::XSalsa20Poly1305;
use crypto_secretbox::aead::{Aead, KeyInit};
use secrecy::{ExposeSecret, SecretSlice};

use super::{Extent, Object, Undecodable};
use crate::db::Keyspace;
use crate::sys::{text, yaml};

const CBC: &str = "aescbc";
const KMS: &str = "kms";
/// As lenient as Go's.
const BASE64: GeneralPurpose =
    GeneralPurpose::new(&STANDARD, PAD.with_decode_allow_trailing_bits(true));

/// A provider, and the name of one of its keys.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct KeyName {
    provider: String,
    name: String,
}

impl fmt::Display for KeyName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&text::escaped(format!("{}:{}", self.provider, self.name).as_bytes()))
    }
}

/// Splits `k8s:enc:<provider>:<version>:<name>:<ciphertext>`.
fn split(value: &[u8]) -> Option<(KeyName, &[u8])> {
    let mut parts = value.strip_prefix(b"k8s:enc:")?.splitn(4, |byte| *byte == b':');
    let [provider, name] = [parts.next()?, parts.nth(1)?].map(String::from_utf8_lossy);
    Some((KeyName { provider: provider.into(), name: name.into() }, parts.next()?))
}

/// Why a stored value gives no object.
#[derive(Debug, thiserror::Error)]
pub enum Unreadable {
    #[error("it is encrypted with the KMS plugin {0}, which only an API server can use")]
    Kms(KeyName),
    #[error("it is encrypted at rest with the key {0}, which is missing")]
    MissingKey(KeyName),
    #[error(
        "it is encrypted at rest with a key called {0}, but the key of that name does not open it"
    )]
    WrongKey(KeyName),
    #[error(transparent)]
    Undecodable(#[from] Undecodable),
}

impl Unreadable {
    /// Whether another `EncryptionConfiguration` could help.
    pub fn needs_a_key(&self) -> bool {
        matches!(self, Self::MissingKey(_) | Self::WrongKey(_))
    }
}

/// The keys in some `EncryptionConfiguration` files. Several may have one name.
#[derive(Default)]
pub struct AtRestKeys(Vec<(KeyName, SecretSlice<u8>)>);

impl AtRestKeys {
    /// Adds a file's keys. The error never quotes the file.
    pub fn add(&mut self, file: &str) -> Result<(), String> {
        let document = yaml::parse(file)?;
        let resources = document["resources"].as_vec().filter(|_| {
            document["kind"].as_str().is_none_or(|kind| kind.starts_with("EncryptionConfig"))
        });
        let resources = resources.ok_or("it is not an EncryptionConfiguration")?.iter();
        let providers = resources.filter_map(|resource| resource["providers"].as_vec()).flatten();
        for (provider, settings) in providers.filter_map(|provider| provider.as_hash()).flatten() {
            // A KMS plugin has a name of its own, and the others a list of keys.
            for key in settings["keys"].as_vec().into_iter().flatten().chain([settings]) {
                let Some((provider, name)) = provider.as_str().zip(key["name"].as_str()) else {
                    continue;
                };
                let name = KeyName { provider: provider.to_owned(), name: name.to_owned() };
                let secret = key["secret"].as_str().unwrap_or_default().replace(['\r', '\n'], "");
                let secret = BASE64.decode(secret);
                let secret = secret.map_err(|_| format!("its key {name} is not in base64"))?;
                self.0.push((name, secret.into()));
            }
        }
        Ok(())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Decrypts the value of the etcd key `key` if it has to, and decodes it.
    pub fn read(&self, key: &[u8], value: &[u8], extent: Extent) -> Result<Object, Unreadable> {
        let Some((name, ciphertext)) = split(value) else {
            return Ok(Object::decode(value, extent)?);
        };
        let mut secrets = self.0.iter().filter(|(own, _)| *own == name).peekable();
        if name.provider == KMS {
            return Err(Unreadable::Kms(name));
        } else if secrets.peek().is_none() {
            return Err(Unreadable::MissingKey(name));
        }
        // AES-CBC cannot tell a wrong key, so there only a value that decodes counts.
        let decoded = secrets.find_map(|(_, secret)| {
            let plain = decrypt(&name.provider, secret.expose_secret(), key, ciphertext)?;
            Some(Object::decode(&plain, extent)).filter(|it| it.is_ok() || name.provider != CBC)
        });
        Ok(decoded.ok_or(Unreadable::WrongKey(name))??)
    }

    /// The live keys whose values these keys should open but do not, and why.
    pub fn unopened(&self, keyspace: &Keyspace) -> io::Result<BTreeMap<Vec<u8>, Unreadable>> {
        live(keyspace, |key, value| {
            split(value)?;
            self.read(key, value, Extent::Metadata).err().filter(Unreadable::needs_a_key)
        })
    }
}

/// Each ciphertext follows its nonce. `key` is the etcd key, which AES-GCM authenticates too.
fn decrypt(provider: &str, secret: &[u8], key: &[u8], value: &[u8]) -> Option<Vec<u8>> {
    let (gcm, aes) = match secret.len() {
        16 => (&aead::AES_128_GCM, &cipher::AES_128),
        24 => (&aead::AES_192_GCM, &cipher::AES_192),
        _ => (&aead::AES_256_GCM, &cipher::AES_256),
    };
    match provider {
        CBC => {
            let (iv, ciphertext) = value.split_first_chunk::<16>()?;
            let secret = cipher::UnboundCipherKey::new(aes, secret).ok()?;
            let secret = cipher::PaddedBlockDecryptingKey::cbc_pkcs7(secret).ok()?;
            let iv = cipher::DecryptionContext::Iv128(iv.into());
            Some(secret.decrypt(&mut ciphertext.to_vec(), iv).ok()?.to_vec())
        }
        "aesgcm" => {
            let (nonce, ciphertext) = value.split_first_chunk::<12>()?;
            let secret = aead::LessSafeKey::new(aead::UnboundKey::new(gcm, secret).ok()?);
            let (nonce, key) = (aead::Nonce::assume_unique_for_key(*nonce), aead::Aad::from(key));
            Some(secret.open_in_place(nonce, key, &mut ciphertext.to_vec()).ok()?.to_vec())
        }
        "secretbox" => {
            let (nonce, ciphertext) = value.split_first_chunk::<24>()?;
            XSalsa20Poly1305::new_from_slice(secret).ok()?.decrypt(nonce.into(), ciphertext).ok()
        }
        _ => None,
    }
}

/// What `find` gives for the value of each live key.
fn live<T>(
    keyspace: &Keyspace,
    find: impl Fn(&[u8], &[u8]) -> Option<T>,
) -> io::Result<BTreeMap<Vec<u8>, T>> {
    let mut found = BTreeMap::new();
    keyspace.changes(|_, change| match find(&change.key, &change.value) {
        Some(result) => drop(found.insert(change.key, result)),
        None => drop(found.remove(&change.key)),
    })?;
    Ok(found)
}

/// The keys that live values are encrypted with.
pub fn keys_in_use(keyspace: &Keyspace) -> io::Result<BTreeSet<KeyName>> {
    Ok(live(keyspace, |_, value| Some(split(value)?.0))?.into_values().collect())
}

/// The first of the `needed` keys that an `EncryptionConfiguration` lacks. A bad file lacks all.
pub fn missing_key<'a>(needed: &'a BTreeSet<KeyName>, configuration: &str) -> Option<&'a KeyName> {
    let mut keys = AtRestKeys::default();
    let is_valid = keys.add(configuration).is_ok();
    needed.iter().find(|needed| !is_valid || keys.0.iter().all(|(name, _)| name != *needed))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_counts_only_under_its_own_provider() {
        let file = "resources:\n- providers:\n  - aescbc: {keys: [{name: one}, {name: two}]}\n  - kms: {name: vault}\n  - identity: {}";
        let lacks = |value: &str| {
            let needed = split(value.as_bytes()).into_iter().map(|(name, _)| name).collect();
            missing_key(&needed, file).map(ToString::to_string)
        };
        for value in ["k8s:enc:aescbc:v1:two:x:y", "k8s:enc:kms:v2:vault:x", "k8s\0plain"] {
            assert_eq!(lacks(value), None);
        }
        assert_eq!(lacks("k8s:enc:aesgcm:v1:one:x").as_deref(), Some("aesgcm:one"));
    }
}
