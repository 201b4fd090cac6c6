//! Fuzzes the statement layer with the scripts' statements, whose words are dropped and exchanged.
//!
//! `WEIR_SEED` picks the cases. `WEIR_FUZZ_SECONDS` has them go on for that long.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use fastrand::Rng;
use weir_planner::parse::{Context, Template, parse};
use weir_types::Dialect;

use crate::harness::{files, setting};

const FEWEST_CASES: u64 = 5000;
/// As in the server.
const STACK_BYTES: usize = 256 << 20;
const ODDITIES: &str = "( ) [ ] , ; . ' \" ` \\ $$ $0 ${ ${x} /* -- :: -> => é \u{1F980} '' \"\" E' U& \
                        -1 1e999 9223372036854775807 18446744073709551616";

/// Each in pieces that end with a word. They are grouped by their first two words, so that a rare
/// kind of statement comes up as often as a common one.
fn statements() -> Vec<Vec<Vec<String>>> {
    let mut kinds = BTreeMap::<String, Vec<Vec<String>>>::new();
    for folder in ["expressions", "queries", "views", "weir", "ksqldb"] {
        for file in files(&format!("tests/sql/{folder}"), "slt") {
            for record in std::fs::read_to_string(file).unwrap().split("\n\n") {
                let opens = |line: &str| line.starts_with("statement") || line.starts_with("query");
                let lines = record.lines().skip_while(|line| !opens(line)).skip(1);
                let sql = lines.take_while(|line| *line != "----").collect::<Vec<_>>().join("\n");
                let pieces: Vec<_> = sql
                    .split_inclusive(|ch: char| !ch.is_alphanumeric() && ch != '_')
                    .map(str::to_owned)
                    .collect();
                let is_keyword = |word: &&str| word.chars().all(|ch| ch.is_ascii_uppercase());
                let kind: String = sql.split(' ').take(2).filter(is_keyword).collect();
                kinds.entry(kind).or_default().push(pieces);
            }
        }
    }
    kinds.into_values().collect()
}

fn pick<'a, T>(rng: &mut Rng, items: &'a [T]) -> &'a T {
    &items[rng.usize(..items.len())]
}

fn mangled(rng: &mut Rng, statements: &[Vec<Vec<String>>], oddities: &[&str]) -> String {
    let [one, other] = [(); 2].map(|()| {
        let kind = pick(rng, statements);
        pick(rng, kind)
    });
    let mut pieces: Vec<&str> = one.iter().map(String::as_str).collect();
    for _ in 0..rng.usize(1..4) {
        let start = rng.usize(..=pieces.len());
        let end = pieces.len().min(start + rng.usize(..3));
        let theirs = other.iter().map(String::as_str).skip(rng.usize(..=other.len()));
        let (replaced, new) = match rng.u8(..8) {
            0 => (start..pieces.len(), Vec::new()),
            1 => (start..pieces.len(), theirs.collect()),
            2 => (start..end, Vec::new()),
            3 => (start..end, pieces[start..end].repeat(2)),
            4 | 5 => (start..end, vec![*pick(rng, oddities), " "]),
            _ => (start..end, theirs.take(rng.usize(1..4)).collect()),
        };
        pieces.splice(replaced, new);
    }
    pieces.concat()
}

fn fuzz() {
    let seed = setting("WEIR_SEED").unwrap_or(1);
    let end = Instant::now() + Duration::from_secs(setting("WEIR_FUZZ_SECONDS").unwrap_or(0));
    let (statements, oddities) = (statements(), ODDITIES.split(' ').collect::<Vec<_>>());
    let variables = [("x".to_owned(), "é'1".to_owned())].into();
    let postgres = Context { variables, ..Context::default() };
    let ksqldb = Context { dialect: Dialect::Ksqldb, ..postgres.clone() };
    let (mut rng, mut cases, mut accepted) = (Rng::with_seed(seed), 0, 0);
    while cases < FEWEST_CASES || Instant::now() < end {
        let sql = mangled(&mut rng, &statements, &oddities);
        let outcome = std::panic::catch_unwind(|| {
            let _ = Template::of(&sql);
            [&postgres, &ksqldb].map(|context| parse(&sql, context).err().map(|error| error.code.0))
        });
        let codes = outcome.ok().filter(|codes| !codes.contains(&Some("XX000")));
        let codes = codes.unwrap_or_else(|| panic!("case {cases} of seed {seed}: {sql:?}"));
        accepted += u64::from(codes.contains(&None));
        cases += 1;
    }
    println!("{cases} cases of seed {seed}, of which {accepted} were accepted");
    assert!((cases / 100..cases).contains(&accepted));
}

#[test]
fn fuzzed_statements_are_parsed_or_refused() {
    std::thread::Builder::new().stack_size(STACK_BYTES).spawn(fuzz).unwrap().join().unwrap();
}
