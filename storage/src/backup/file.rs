//! A backup's bytes: parts in frames, each of whose checksums covers all before it.
//!
//! ```text
//! "WEIRBACK" | version (1) | frame | frame ...
//! frame = length (4) | its complement (4) | checksum (8) | the part, compressed
//! ```
//!
//! The first part is the [`Header`], and the last is [`Part::End`].

use std::io::{ErrorKind, Read, Write};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::Header;
use crate::journal::marker::Marker;
use crate::{Error, FORMAT_VERSION, Result, Shard};

const MAGIC: &[u8; 8] = b"WEIRBACK";

#[derive(Serialize, Deserialize)]
pub enum Part {
    /// Keys and values of the embedded log.
    Topics(Vec<(ByteBuf, ByteBuf)>),
    /// The next of a shard's entries.
    State(Shard, ByteBuf),
    Marker(Marker),
    End,
}

pub struct Writer<W> {
    out: W,
    hash: u64,
}

impl<W: Write> Writer<W> {
    pub fn start(mut out: W, header: &Header) -> Result<Self> {
        out.write_all(MAGIC)?;
        out.write_all(&[FORMAT_VERSION])?;
        let mut writer = Self { out, hash: FORMAT_VERSION.into() };
        writer.frame(header)?;
        Ok(writer)
    }

    pub fn push(&mut self, part: &Part) -> Result<()> {
        self.frame(part)
    }

    pub fn finish(mut self) -> Result<()> {
        self.frame(&Part::End)?;
        Ok(self.out.flush()?)
    }

    fn frame(&mut self, content: &impl Serialize) -> Result<()> {
        let body = lz4_flex::block::compress_prepend_size(&postcard::to_stdvec(content)?);
        let length = u32::try_from(body.len())
            .map_err(|_| Error::Rejected("an entry is too large for a backup".to_owned()))?;
        self.hash = xxh3_64_with_seed(&body, self.hash);
        self.out.write_all(&length.to_be_bytes())?;
        self.out.write_all(&(!length).to_be_bytes())?;
        self.out.write_all(&self.hash.to_be_bytes())?;
        Ok(self.out.write_all(&body)?)
    }
}

pub struct Reader<R> {
    input: R,
    hash: u64,
    /// How many bytes have been found sound.
    checked: u64,
}

impl<R: Read> Reader<R> {
    pub fn start(mut input: R) -> Result<(Self, Header)> {
        let mut opening = Vec::new();
        input.by_ref().take(MAGIC.len() as u64 + 1).read_to_end(&mut opening)?;
        let version = opening
            .strip_prefix(MAGIC.as_slice())
            .ok_or_else(|| Error::Mismatch("the file is not a backup of Weir".to_owned()))?;
        Error::unless_current("the backup", version)?;
        let mut reader = Self { input, hash: FORMAT_VERSION.into(), checked: opening.len() as u64 };
        let header = reader.frame()?;
        Ok((reader, header))
    }

    /// `None` at the end, which has then been found to be the right one.
    pub fn part(&mut self) -> Result<Option<Part>> {
        match self.frame::<Part>()? {
            Part::End if self.input.read(&mut [0])? > 0 => Err(self.damaged("has stray bytes")),
            Part::End => Ok(None),
            part => Ok(Some(part)),
        }
    }

    fn frame<T: DeserializeOwned>(&mut self) -> Result<T> {
        let (length, complement) =
            (u32::from_be_bytes(self.array()?), u32::from_be_bytes(self.array()?));
        // Checked by itself, so that a damaged one reserves no memory.
        if length != !complement {
            return Err(self.damaged("fails its checksum"));
        }
        let (hash, mut body) = (u64::from_be_bytes(self.array()?), vec![0; length as usize]);
        self.fill(&mut body)?;
        if hash != xxh3_64_with_seed(&body, self.hash) {
            return Err(self.damaged("fails its checksum"));
        }
        let content = lz4_flex::block::decompress_size_prepended(&body)
            .map_err(|_| self.damaged("does not decompress"))?;
        (self.hash, self.checked) = (hash, self.checked + 16 + u64::from(length));
        Ok(postcard::from_bytes(&content)?)
    }

    fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        let mut bytes = [0; N];
        self.fill(&mut bytes)?;
        Ok(bytes)
    }

    fn fill(&mut self, bytes: &mut [u8]) -> Result<()> {
        self.input.read_exact(bytes).map_err(|error| match error.kind() {
            ErrorKind::UnexpectedEof => self.damaged("is cut short"),
            _ => error.into(),
        })
    }

    fn damaged(&self, how: &str) -> Error {
        Error::corrupt(format!("the backup {how} after byte {}", self.checked))
    }
}

#[cfg(test)]
mod tests {
    use super::super::verify;
    use super::*;

    fn sample() -> Vec<u8> {
        let header = Header { cluster: "shop".to_owned(), taken: 7, state: Some((3, 2)) };
        let mut bytes = Vec::new();
        let mut writer = Writer::start(&mut bytes, &header).unwrap();
        for shard in 0..2 {
            writer.push(&Part::State(shard, ByteBuf::from(vec![shard; 100]))).unwrap();
        }
        writer.finish().unwrap();
        bytes
    }

    #[test]
    fn no_change_cut_or_addition_goes_unnoticed() {
        let whole = sample();
        assert_eq!(verify(whole.as_slice()).unwrap().cluster, "shop");
        for at in 0..whole.len() {
            assert!(verify(&whole[..at]).is_err(), "cut at {at}");
            for bit in 0..8 {
                let mut changed = whole.clone();
                changed[at] ^= 1 << bit;
                assert!(verify(changed.as_slice()).is_err(), "bit {bit} of byte {at}");
            }
        }
        assert!(verify([whole.as_slice(), &[0]].concat().as_slice()).is_err());
    }
}
