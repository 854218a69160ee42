//! Packs a stream as zip, zstd or nothing, and unpacks whatever a file turns out to be.

mod deflate;
mod pack;
mod unpack;
mod zip_writer;

pub use pack::{Entry, Options, Packer};
pub use unpack::{Format, UnpackError, unpack};
