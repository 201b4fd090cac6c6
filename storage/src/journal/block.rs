//! A changelog record: a compressed piece of a shard's writes, stamped with its place.
//!
//! ```text
//! version (1 byte) | checksum of the rest (xxh3, 8 bytes) | header | LZ4 payload
//! ```

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use crate::log::{Offset, Record};
use crate::{Epoch, Error, FORMAT_VERSION, Result, Shard};

/// Entries are cut into pieces of about this size.
pub const PIECE_BYTES: usize = 256 << 10;
/// A piece that one huge entry makes longer than this spans several blocks, each of them below
/// Kafka's default limit of 1 MB.
const BLOCK_BYTES: usize = 2 * PIECE_BYTES;
/// How many blocks of a base are sent at a time.
pub const BLOCKS_IN_FLIGHT: usize = 16;
/// What a block costs in the log beyond its payload: its header and Kafka's.
const BLOCK_OVERHEAD: u64 = 100;

/// The offset of the claim under which a server commits.
pub type Generation = Offset;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Kind {
    /// Part of an epoch's writes.
    Delta,
    /// Part of a sorted copy of the whole shard.
    Base,
}

/// The end of a sequence of blocks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tip {
    pub blocks: u64,
    /// The last block's checksum, which covers those of all before it.
    pub hash: u64,
    /// Their length before compression.
    pub bytes: u64,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Header {
    pub kind: Kind,
    pub generation: Generation,
    pub epoch: Epoch,
    /// The sequence before this block. Its count is this block's number.
    pub follows: Tip,
    /// The length of the payload before compression.
    pub length: u32,
    /// The payload ends in the middle of an entry.
    pub continues: bool,
}

/// A compressed payload that has yet to be stamped.
pub struct Payload {
    compressed: Vec<u8>,
    length: u32,
    continues: bool,
}

impl Payload {
    /// The payloads for a piece of whole entries.
    pub fn of(piece: &[u8]) -> impl Iterator<Item = Payload> {
        let count = piece.len().div_ceil(BLOCK_BYTES);
        piece.chunks(BLOCK_BYTES).enumerate().map(move |(index, chunk)| Payload {
            compressed: lz4_flex::block::compress(chunk),
            length: chunk.len() as u32,
            continues: index + 1 < count,
        })
    }

    /// Makes this the next block after `tip`, and advances `tip` past it.
    pub fn stamp(
        &self,
        shard: Shard,
        (kind, generation, epoch): (Kind, Generation, Epoch),
        tip: &mut Tip,
    ) -> Result<Record> {
        let Payload { length, continues, .. } = *self;
        let header = Header { kind, generation, epoch, follows: *tip, length, continues };
        let mut bytes = postcard::to_extend(&header, vec![FORMAT_VERSION; 9])?;
        bytes.extend_from_slice(&self.compressed);
        let checksum = xxh3_64(&bytes[9..]);
        bytes[1..9].copy_from_slice(&checksum.to_be_bytes());
        *tip = header.tip(checksum);
        Ok(Record { partition: Some(shard.into()), value: Some(bytes), ..Record::default() })
    }
}

impl Header {
    fn tip(&self, checksum: u64) -> Tip {
        let bytes = self.follows.bytes.saturating_add(u64::from(self.length) + BLOCK_OVERHEAD);
        Tip { blocks: self.follows.blocks.saturating_add(1), hash: checksum, bytes }
    }
}

pub struct Block {
    pub header: Header,
    /// The sequence with this block.
    pub tip: Tip,
    compressed: Vec<u8>,
}

impl Block {
    pub fn decode(bytes: &[u8]) -> Result<Self> {
        let damaged = || Error::corrupt("a changelog block fails its checksum");
        let rest = Error::unless_current("a changelog block", bytes)?;
        let (checksum, rest) = rest.split_first_chunk().ok_or_else(damaged)?;
        let checksum = u64::from_be_bytes(*checksum);
        if checksum != xxh3_64(rest) {
            return Err(damaged());
        }
        let (header, compressed) = postcard::take_from_bytes::<Header>(rest)?;
        Ok(Self { header, tip: header.tip(checksum), compressed: compressed.to_vec() })
    }

    pub fn append_payload_to(&self, out: &mut Vec<u8>) -> Result<()> {
        let (start, length) = (out.len(), self.header.length as usize);
        out.resize(start + length.min(BLOCK_BYTES), 0);
        match lz4_flex::block::decompress_into(&self.compressed, &mut out[start..]) {
            Ok(written) if written == length => Ok(()),
            _ => Err(Error::corrupt("a changelog block does not decompress")),
        }
    }
}
