//! Encrypts a stream as a standard age file.

use std::fmt;
use std::io::{self, Write};
use std::sync::Arc;

use age::stream::StreamWriter;

use super::age_header::MAX_RECIPIENTS;
use super::is_private_key;

#[derive(Clone)]
struct Recipient {
    /// The key as text, without an SSH key's comment.
    text: String,
    key: Arc<dyn age::Recipient + Send + Sync>,
}

/// Public keys that age can encrypt to together. There is at least one.
#[derive(Clone)]
pub struct Recipients(Vec<Recipient>);

impl Recipient {
    fn new(key: impl age::Recipient + fmt::Display + Send + Sync + 'static) -> Self {
        Self { text: key.to_string(), key: Arc::new(key) }
    }

    /// Parses a public key. Errors do not repeat the text, which could be a private key.
    #[expect(
        deprecated,
        reason = "age prefers post-quantum keys, but these are the ones that people have"
    )]
    fn parse(text: &str) -> Result<Self, &'static str> {
        if is_private_key(text) {
            return Err(
                "is a private key, which must not be here; `age-keygen -y FILE` or `ssh-keygen -y -f FILE` prints its public key",
            );
        }
        let words = text.split_whitespace().take(2).collect::<Vec<_>>().join(" ");
        let native = || text.parse::<age::x25519::Recipient>().ok().map(Self::new);
        let post_quantum = || text.parse::<age::pq::Recipient>().ok().map(Self::new);
        let ssh = || words.parse::<age::ssh::Recipient>().ok().map(Self::new);
        native().or_else(post_quantum).or_else(ssh).ok_or(
            "is cut short, or not a supported public key; use age1…, ssh-ed25519 …, or ssh-rsa … of 2048 to 4096 bits",
        )
    }
}

impl Recipients {
    pub fn parse(texts: &[String]) -> Result<Self, String> {
        if texts.is_empty() {
            return Err(
                "is required: at least one public key, as `age-keygen` prints it".to_owned()
            );
        }
        if texts.len() > MAX_RECIPIENTS {
            return Err(format!("may hold at most {MAX_RECIPIENTS} keys"));
        }
        let parse = |(text, number): (&String, usize)| {
            Recipient::parse(text).map_err(|problem| format!("number {number} {problem}"))
        };
        let recipients = Self(texts.iter().zip(1..).map(parse).collect::<Result<_, _>>()?);
        // age refuses to mix post-quantum keys with others.
        recipients.encryptor().map_err(|error| crate::sys::text::one_line(&error.to_string()))?;
        Ok(recipients)
    }

    pub fn texts(&self) -> Vec<String> {
        self.0.iter().map(|recipient| recipient.text.clone()).collect()
    }

    /// Encrypts bytes that fit in memory as one age file.
    pub fn encrypt(&self, plain: &[u8]) -> io::Result<Vec<u8>> {
        let mut encryptor = Encryptor::new(Vec::new(), Some(self))?;
        encryptor.write_all(plain)?;
        encryptor.finish()
    }

    fn encryptor(&self) -> io::Result<age::Encryptor> {
        let keys = self.0.iter().map(|recipient| &*recipient.key as &dyn age::Recipient);
        age::Encryptor::with_recipients(keys).map_err(io::Error::other)
    }
}

impl fmt::Debug for Recipients {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.texts().fmt(f)
    }
}

/// A writer that encrypts if there are recipients. Only [`Self::finish`] completes the file.
pub enum Encryptor<W> {
    Encrypted(StreamWriter<W>),
    Plain(W),
}

impl<W: Write> Encryptor<W> {
    pub fn new(output: W, recipients: Option<&Recipients>) -> io::Result<Self> {
        Ok(match recipients {
            Some(recipients) => Self::Encrypted(recipients.encryptor()?.wrap_output(output)?),
            None => Self::Plain(output),
        })
    }

    pub fn finish(self) -> io::Result<W> {
        match self {
            Self::Encrypted(writer) => writer.finish(),
            Self::Plain(output) => Ok(output),
        }
    }

    fn inner(&mut self) -> &mut dyn Write {
        match self {
            Self::Encrypted(writer) => writer,
            Self::Plain(output) => output,
        }
    }
}

impl<W: Write> Write for Encryptor<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.inner().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.inner().flush()
    }
}
