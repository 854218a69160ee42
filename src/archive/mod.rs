//! Packs a stream as zip, zstd or nothing, and unpacks whatever a file turns out to be.

mod deflate;
mod effort;
mod noise;
mod pack;
mod unpack;
mod zip_writer;

pub use pack::{Entry, Options, Packer, Threads};
pub use unpack::{Format, UnpackError, unpack};
