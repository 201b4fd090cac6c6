//! Feeds a reader of stored bytes with damaged copies of sound ones.
//!
//! `WEIR_SEED` picks the cases. `WEIR_FUZZ_SECONDS` has them go on for that long.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::{Duration, Instant};

use fastrand::Rng;

const FEWEST_CASES: u64 = 20_000;
/// Bytes that end, escape or continue something.
const TELLING: [u8; 8] = [0x00, 0x01, 0x02, 0x77, 0x7F, 0x80, 0x88, 0xFF];

/// Each sample comes with what `read` needs to know of it.
pub fn run<T>(samples: &[(T, Vec<u8>)], read: impl Fn(&T, &[u8])) {
    let setting = |name: &str| std::env::var(name).ok().map(|text| text.parse::<u64>().unwrap());
    let seed = setting("WEIR_SEED").unwrap_or(1);
    let end = Instant::now() + Duration::from_secs(setting("WEIR_FUZZ_SECONDS").unwrap_or(0));
    let (mut rng, mut cases) = (Rng::with_seed(seed), 0);
    while cases < FEWEST_CASES || Instant::now() < end {
        let [(about, sample), (_, other)] = [(); 2].map(|()| &samples[rng.usize(..samples.len())]);
        let mut bytes = sample.clone();
        for _ in 0..rng.usize(1..5) {
            damage(&mut rng, &mut bytes, other);
        }
        let outcome = catch_unwind(AssertUnwindSafe(|| read(about, &bytes)));
        assert!(outcome.is_ok(), "case {cases} of seed {seed}: {bytes:02X?}");
        cases += 1;
    }
    println!("{cases} cases of seed {seed}");
}

fn damage(rng: &mut Rng, bytes: &mut Vec<u8>, other: &[u8]) {
    let start = rng.usize(..=bytes.len());
    let end = bytes.len().min(start + rng.usize(..3));
    let (replaced, new) = match rng.u8(..8) {
        0 => (start..bytes.len(), Vec::new()),
        1 => (start..end, Vec::new()),
        2 => (start..end, other[rng.usize(..=other.len())..].to_vec()),
        // The greatest varint.
        3 => (start..end, [&[0xFF; 9][..], &[0x01]].concat()),
        4 | 5 => (start..end, vec![TELLING[rng.usize(..TELLING.len())]]),
        _ => (start..end, (start..end).map(|at| bytes[at] ^ (1 << rng.u8(..8))).collect()),
    };
    bytes.splice(replaced, new);
}
