//! The keys that only S3 has. An `oss` store takes some of them.

use super::{Error, Section};
use crate::store::cloud::s3::{Addressing, Checksum, Encryption, Keys, Login, Settings};

const STYLES: [(&str, Addressing); 3] =
    [("auto", Addressing::Auto), ("path", Addressing::Path), ("virtual", Addressing::Virtual)];
const CHECKSUMS: [(&str, Checksum); 4] = [
    ("auto", Checksum::Auto),
    ("md5", Checksum::Md5),
    ("sha256", Checksum::Sha256),
    ("crc64nvme", Checksum::Crc64Nvme),
];

#[derive(Clone, Copy)]
enum Sse {
    S3,
    Kms,
    Customer,
}

pub fn read(section: &Section<'_>) -> Result<Settings, Error> {
    Ok(Settings {
        region: section.parsed("region")?,
        login: login(section)?,
        addressing: section.choice("addressing", &STYLES)?.unwrap_or(Addressing::Auto),
        storage_class: section.with("storage_class", |class| class.to_uppercase().parse())?,
        encryption: encryption(section)?,
        checksum: section.choice("checksum", &CHECKSUMS)?.unwrap_or(Checksum::Auto),
    })
}

fn login(section: &Section<'_>) -> Result<Login, Error> {
    let keys = section.pair(
        ("access_key", section.secret("access_key")?),
        ("secret_key", section.secret("secret_key")?),
    )?;
    let session_token = section.secret("session_token")?;
    if session_token.is_some() && keys.is_none() {
        return Err(section.error("session_token", "needs access_key and secret_key too"));
    }
    let keys = keys.map(|(access_key, secret_key)| Keys { access_key, secret_key, session_token });
    let profile = section.with("profile", line)?;
    let logins = [("access_key", keys.map(Login::Keys)), ("profile", profile.map(Login::Profile))];
    Ok(section.one_of(logins)?.unwrap_or(Login::Chain))
}

fn encryption(section: &Section<'_>) -> Result<Option<Encryption>, Error> {
    let kinds = [("s3", Sse::S3), ("kms", Sse::Kms), ("customer", Sse::Customer)];
    let key_id = section.with("sse_kms_key_id", line)?;
    match (section.choice("sse", &kinds)?, key_id, section.secret("sse_customer_key")?) {
        (None, None, None) => Ok(None),
        (Some(Sse::S3), None, None) => Ok(Some(Encryption::S3)),
        (Some(Sse::Kms), key_id, None) => Ok(Some(Encryption::Kms { key_id })),
        (Some(Sse::Customer), None, Some(key)) => Ok(Some(Encryption::Customer { key })),
        (Some(Sse::Customer), None, None) => {
            Err(section.error("sse", "needs sse_customer_key too"))
        }
        (None | Some(Sse::S3 | Sse::Customer), Some(_), _) => {
            Err(section.error("sse_kms_key_id", "needs sse = \"kms\""))
        }
        (_, _, Some(_)) => Err(section.error("sse_customer_key", "needs sse = \"customer\"")),
    }
}

fn line(text: &str) -> Result<String, String> {
    if text.is_empty() || text.contains(char::is_control) {
        return Err("must be one line of text".to_owned());
    }
    Ok(text.to_owned())
}
