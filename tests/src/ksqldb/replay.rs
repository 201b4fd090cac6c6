//! A query that catches up on full topics writes what one that followed them wrote.

use std::collections::BTreeMap;

use rdkafka::message::OwnedMessage;

use super::{
    MINUTE, NINE, Site, Stop, assert_same, compacted, record, timed_lines, tombstone, windowed,
};
use crate::harness::Sql;

const KEYS: u32 = 12;
const BATCHES: usize = 50;
/// A batch spans less than the grace period, so the order within it can't make a record late.
const BATCH_EVENTS: usize = 20;
const LONGEST_STEP: i64 = 100;
const GRACE: &str = "GRACE PERIOD 3 SECONDS";
const BEFORE: i64 = 300;
const AFTER: i64 = 700;
const GAP: i64 = 1000;
/// The key of the last record, which closes every window and is itself left out.
const END: &str = "end";
const SIDES: [(&str, i32); 2] = [("replay_left", 3), ("replay_right", 2)];

/// Its id is its time since [`NINE`].
struct Event {
    key: String,
    id: i64,
    /// What the table held for its key at its time.
    rate: Option<i64>,
}

#[derive(Default)]
struct History {
    sides: [Vec<Event>; 2],
    /// In the order to send them. Each is earlier than the next or, if it is the table's, as early.
    batches: Vec<Vec<OwnedMessage>>,
}

struct Case {
    name: String,
    noun: &'static str,
    query: String,
    /// Its records are updates, of which only each key's last is determined.
    updates: bool,
    wanted: Vec<String>,
}

fn json(number: Option<i64>) -> String {
    number.map_or("null".to_owned(), |number| number.to_string())
}

impl History {
    fn random(mut rng: fastrand::Rng) -> Self {
        let (mut history, mut rates, mut id) = (Self::default(), BTreeMap::new(), 0);
        for _ in 0..BATCHES {
            let (mut changes, mut events) = (Vec::new(), Vec::new());
            for _ in 0..3 {
                let (key, rate) = (format!("k{}", rng.u32(..KEYS)), rng.i64(-25..100));
                changes.push(match rate {
                    0.. => record("replay_rates", &key, NINE + id, format!(r#"{{"rate":{rate}}}"#)),
                    _ => tombstone("replay_rates", &key, NINE + id),
                });
                rates.insert(key, (rate >= 0).then_some(rate));
            }
            for _ in 0..BATCH_EVENTS {
                let (key, side) = (format!("k{}", rng.u32(..KEYS)), rng.usize(..2));
                let (topic, partitions) = SIDES[side];
                let event = record(topic, &key, NINE + id, format!(r#"{{"id":{id}}}"#));
                events.push(event.set_partition(rng.i32(0..partitions)));
                let rate = rates.get(&key).copied().flatten();
                history.sides[side].push(Event { key, id, rate });
                // Round times often fall right on the edge of a window.
                id += rng.i64(1..=2) * LONGEST_STEP / 2;
            }
            history.batches.extend([changes, events]);
        }
        history.batches.push(vec![record(SIDES[0].0, END, NINE + id + MINUTE, "{}")]);
        history
    }

    fn lookup(&self) -> Case {
        let line = |Event { key, id, rate }: &Event| {
            format!(r#"{key} {} {{"id":{id},"rate":{}}}"#, NINE + id, json(*rate))
        };
        Case {
            name: "lookup".to_owned(),
            noun: "STREAM",
            query: "SELECT l.k AS k, id, rate
                      FROM replay_left l LEFT JOIN replay_rates r ON l.k = r.k"
                .to_owned(),
            updates: false,
            wanted: self.sides[0].iter().map(line).collect(),
        }
    }

    fn within(&self, kind: &str) -> Case {
        let [lefts, rights] = &self.sides;
        let pairs = |left: &Event, right: &Event| {
            left.key == right.key && (left.id - BEFORE..=left.id + AFTER).contains(&right.id)
        };
        let line = |key: &str, a: Option<i64>, b: Option<i64>| {
            format!(r#"{key} {} {{"a":{},"b":{}}}"#, NINE + a.max(b).unwrap(), json(a), json(b))
        };
        let mut wanted = Vec::new();
        for left in lefts {
            let matches = rights.iter().filter(|right| pairs(left, right));
            let mut ids: Vec<_> = matches.map(|right| Some(right.id)).collect();
            if ids.is_empty() && kind != "inner" {
                ids.push(None);
            }
            wanted.extend(ids.into_iter().map(|id| line(&left.key, Some(left.id), id)));
        }
        if kind == "full" {
            let alone = rights.iter().filter(|right| !lefts.iter().any(|left| pairs(left, right)));
            wanted.extend(alone.map(|right| line(&right.key, None, Some(right.id))));
        }
        let key = if kind == "full" { "rowkey" } else { "l.k" };
        let query = format!(
            "SELECT {key} AS k, l.id AS a, r.id AS b FROM replay_left l {kind} JOIN replay_right r
               WITHIN ({BEFORE} MILLISECONDS, {AFTER} MILLISECONDS) {GRACE} ON l.k = r.k"
        );
        Case { name: kind.to_owned(), noun: "STREAM", query, updates: false, wanted }
    }

    /// Each window's record key, and its events' ids in order.
    fn fixed_windows(&self, size: i64, advance: i64) -> BTreeMap<String, Vec<i64>> {
        let mut windows = BTreeMap::<String, Vec<i64>>::new();
        for event in &self.sides[0] {
            let time = NINE + event.id;
            let starts = (0..).map(|back: i64| (time / advance - back) * advance);
            for start in starts.take_while(|start| time < start + size) {
                windows.entry(windowed(&event.key, &[start])).or_default().push(event.id);
            }
        }
        windows
    }

    fn sessions(&self) -> BTreeMap<String, Vec<i64>> {
        let (mut by_key, mut windows) = (BTreeMap::<&str, Vec<i64>>::new(), BTreeMap::new());
        for event in &self.sides[0] {
            by_key.entry(&event.key).or_default().push(event.id);
        }
        for (key, all) in by_key {
            for ids in all.chunk_by(|earlier, later| later - earlier <= GAP) {
                let bounds = [NINE + ids[ids.len() - 1], NINE + ids[0]];
                windows.insert(windowed(key, &bounds), ids.to_vec());
            }
        }
        windows
    }

    fn cases(&self) -> Vec<Case> {
        let mut cases = vec![self.lookup()];
        cases.extend(["inner", "left", "full"].map(|kind| self.within(kind)));
        let gap = format!("{GAP} MILLISECONDS");
        for (shape, measures, windows) in [
            ("tumbling", "SIZE 5 SECONDS", self.fixed_windows(5000, 5000)),
            ("hopping", "SIZE 5 SECONDS, ADVANCE BY 2 SECONDS", self.fixed_windows(5000, 2000)),
            ("session", gap.as_str(), self.sessions()),
        ] {
            let line = |(key, ids): (&String, &Vec<i64>)| {
                let (time, total) = (NINE + ids[ids.len() - 1], ids.iter().sum::<i64>());
                format!(r#"{key} {time} {{"n":{},"total":{total}}}"#, ids.len())
            };
            cases.extend(["changes", "final"].map(|emit| Case {
                name: format!("{shape}_{emit}"),
                noun: "TABLE",
                query: format!(
                    "SELECT k, count(*) AS n, sum(id) AS total FROM replay_left
                       WINDOW {shape} ({measures}, {GRACE}) GROUP BY k EMIT {emit}"
                ),
                updates: emit == "changes",
                wanted: windows.iter().map(line).collect(),
            }));
        }
        cases.iter_mut().for_each(|case| case.wanted.sort());
        cases
    }
}

impl Case {
    fn create(&self, site: &mut Site, prefix: &str) {
        site.run(&format!("CREATE {} {prefix}_{} AS {}", self.noun, self.name, self.query));
    }

    fn check(&self, site: &Site, prefix: &str) {
        let topic = format!("{prefix}_{}", self.name);
        let records = site.kafka.consume(&topic);
        let mut found = timed_lines(&if self.updates { compacted(records) } else { records });
        found.retain(|line| !line.starts_with(END));
        found.sort();
        assert_same(&topic, &found, &self.wanted);
    }
}

#[test]
fn joins_and_windows_give_the_same_on_full_topics_as_on_live_ones() {
    let mut site = Site::fetching_slowly("replay");
    for (topic, partitions) in SIDES {
        site.declare("STREAM", topic, "k STRING KEY, id INT", partitions);
    }
    site.declare("TABLE", "replay_rates", "k STRING PRIMARY KEY, rate INT", 2);
    let history = History::random(fastrand::Rng::with_seed(7));
    let cases = history.cases();

    cases.iter().for_each(|case| case.create(&mut site, "replay_live"));
    for batches in history.batches.chunks(14) {
        batches.iter().for_each(|batch| site.send(batch.clone()));
        site.run("FLUSH");
    }
    cases.iter().for_each(|case| case.check(&site, "replay_live"));

    // Each kill comes while the last few queries are catching up.
    for (some, stop) in cases.chunks(4).zip([Stop::Killed, Stop::DiskLost, Stop::Killed]) {
        site.run("SET background_ddl = on");
        some.iter().for_each(|case| case.create(&mut site, "replay_after"));
        site.restart(stop);
    }
    site.run("FLUSH");
    cases.iter().for_each(|case| case.check(&site, "replay_after"));
    assert_eq!(site.rows("SELECT * FROM weir.errors"), Vec::<String>::new());
}
