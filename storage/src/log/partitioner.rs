//! The partition that Kafka's Java producer chooses for a key.

pub fn partition_of(key: &[u8], partitions: u32) -> u32 {
    (murmur2(key) & 0x7FFF_FFFF) % partitions
}

/// 32-bit MurmurHash2, with Kafka's seed.
fn murmur2(bytes: &[u8]) -> u32 {
    let scramble = |value: u32| value.wrapping_mul(0x5BD1_E995);
    let (words, tail) = bytes.as_chunks::<4>();
    let mut hash = 0x9747_B28C ^ bytes.len() as u32;
    for &word in words {
        let word = scramble(u32::from_le_bytes(word));
        hash = scramble(hash) ^ scramble(word ^ (word >> 24));
    }
    if !tail.is_empty() {
        hash =
            scramble(hash ^ tail.iter().rfold(0, |word: u32, &byte| word << 8 | u32::from(byte)));
    }
    hash = scramble(hash ^ (hash >> 13));
    hash ^ (hash >> 15)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hashes_are_those_of_the_java_client() {
        let cases = [
            ("", 275_646_681),
            ("k", -1_567_496_736),
            ("id", -1_152_384_481),
            ("key", -1_079_937_367),
            ("weir", 845_719_537),
            ("user-1234567é", 1_699_422_967),
        ];
        for (key, hash) in cases {
            assert_eq!(murmur2(key.as_bytes()) as i32, hash, "{key}");
        }
    }
}
