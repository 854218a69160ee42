//! Packs a stream as zip, zstd or nothing, encrypts it, and unpacks whatever a file turns out to be.

mod age_header;
mod bundle;
mod deflate;
mod effort;
mod encrypt;
mod error;
mod format;
mod incompressible;
mod keys;
pub mod message;
mod pack;
mod tar_reader;
mod unpack;
mod zip_reader;
mod zip_writer;

pub use bundle::{Bundle, BundledFile, bundle, bundle_without, bundled_files};
pub use encrypt::{Encryptor, Recipients};
pub use error::UnpackError;
pub use format::Format;
pub use keys::{Keys, is_private_key};
pub use pack::{Options, Packer, Threads};
pub use unpack::{decrypt, is_encrypted, unpack};
pub use zip_writer::Entry;
