//! Sinks lose and repeat nothing, whatever becomes of the server.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::mpsc;

use rdkafka::Message;
use rdkafka::message::OwnedMessage;
use rdkafka::producer::BaseProducer;

use super::{NINE, Site, Stop, assert_same, connect, key, lines, record, tombstone, value};
use crate::harness::{Kafka, Sql, Weir, code, eventually};

const KILLS: usize = 20;
const PEOPLE: u32 = 50;
const VIEWS_PER_ROUND: i64 = 40;
/// By how many rounds the producer may be ahead of what the server has counted.
const LEAD: i64 = 15;

const QUERIES: &str = "
    SET dialect = 'ksqldb';
    CREATE TABLE shop_counts AS SELECT person, COUNT(*) AS hits FROM shop_views GROUP BY person;
    CREATE STREAM shop_enriched AS SELECT v.person AS person, id, region
      FROM shop_views v LEFT JOIN shop_users u ON v.person = u.person EMIT CHANGES;
    CREATE STREAM shop_large AS SELECT * FROM shop_orders WHERE amount >= 700 EMIT CHANGES;
    CREATE TABLE shop_spend AS SELECT person, COUNT(*) AS payments, SUM(amount) AS total
      FROM shop_payments GROUP BY person;
    CREATE TABLE shop_360 AS SELECT s.person AS person, payments, total, revision
      FROM shop_spend s JOIN shop_profiles p ON s.person = p.person;
    SET dialect = 'postgres'";

type ByPerson<T> = BTreeMap<String, T>;

/// Makes up records, and knows what must come of them.
struct Shop {
    producer: BaseProducer,
    rng: fastrand::Rng,
    rounds: i64,
    /// Milliseconds since [`NINE`], which are also each event's id.
    clock: i64,
    regions: ByPerson<i64>,
    revisions: ByPerson<i64>,
    enriched: ByPerson<Vec<String>>,
    large: ByPerson<Vec<String>>,
    /// The total after each payment.
    totals: ByPerson<Vec<i64>>,
}

impl Shop {
    fn new(kafka: &Kafka) -> Self {
        let (regions, revisions, enriched, large, totals) = Default::default();
        let (producer, rng) = (kafka.producer(None), fastrand::Rng::with_seed(4));
        Self { producer, rng, rounds: 0, clock: 0, regions, revisions, enriched, large, totals }
    }

    /// The users change first, at the very time of the round's first view. Each batch is
    /// acknowledged before the next is sent, so a view has just one right region.
    fn round(&mut self) {
        let users: Vec<_> = (0..3).map(|_| self.user()).collect();
        Kafka::deliver(&self.producer, users);
        let mut events: Vec<_> = (0..VIEWS_PER_ROUND).map(|_| self.view()).collect();
        for turn in 0..20 {
            let person = self.person();
            events.extend([self.order(), self.payment(&person)]);
            if turn % 7 == 0 {
                let person = self.person();
                events.push(self.profile(&person));
            }
        }
        Kafka::deliver(&self.producer, events);
        self.rounds += 1;
    }

    fn person(&mut self) -> String {
        format!("person-{}", self.rng.u32(..PEOPLE))
    }

    fn event(&mut self, topic: &str, person: &str, value: &str) -> OwnedMessage {
        self.clock += 1;
        record(topic, person, NINE + self.clock - 1, value)
    }

    fn user(&mut self) -> OwnedMessage {
        let (person, region, time) = (self.person(), self.rng.i64(0..1000), NINE + self.clock);
        if region < 200 {
            self.regions.remove(&person);
            return tombstone("shop_users", person, time);
        }
        self.regions.insert(person.clone(), region);
        record("shop_users", person, time, format!(r#"{{"region":{region}}}"#))
    }

    fn view(&mut self) -> OwnedMessage {
        let (person, id) = (self.person(), self.clock);
        let region = self.regions.get(&person).map_or("null".to_owned(), i64::to_string);
        let enriched = format!(r#"{{"ID":{id},"REGION":{region}}}"#);
        self.enriched.entry(person.clone()).or_default().push(enriched);
        self.event("shop_views", &person, &format!(r#"{{"id":{id}}}"#))
    }

    fn order(&mut self) -> OwnedMessage {
        let (person, amount) = (self.person(), self.rng.i64(0..1000));
        let order = format!(r#"{{"ID":{},"AMOUNT":{amount}}}"#, self.clock);
        if amount >= 700 {
            self.large.entry(person.clone()).or_default().push(order.clone());
        }
        self.event("shop_orders", &person, &order)
    }

    fn payment(&mut self, person: &str) -> OwnedMessage {
        let (amount, totals) =
            (self.rng.i64(1..1000), self.totals.entry(person.to_owned()).or_default());
        totals.push(totals.last().copied().unwrap_or(0) + amount);
        self.event("shop_payments", person, &format!(r#"{{"amount":{amount}}}"#))
    }

    fn profile(&mut self, person: &str) -> OwnedMessage {
        let revision = self.revisions.entry(person.to_owned()).or_default();
        *revision += 1;
        let profile = format!(r#"{{"revision":{revision}}}"#);
        self.event("shop_profiles", person, &profile)
    }

    /// Each of a table's records has `width` numbers: how many payments, their total and the
    /// profile's revision.
    fn assert_spending(&self, records: &[OwnedMessage], width: usize) {
        let found = by_person(records, 4);
        let is_listed = |person: &&String| width == 2 || self.revisions.contains_key(*person);
        assert!(found.keys().eq(self.totals.keys().filter(is_listed)));
        for (person, values) in &found {
            let (history, totals) = (rising(person, values), &self.totals[person]);
            for numbers in &history {
                assert_eq!(numbers[1], totals[numbers[0] as usize - 1], "{person}: {numbers:?}");
            }
            let revision = self.revisions.get(person).copied().unwrap_or(0);
            let last = [totals.len() as i64, totals[totals.len() - 1], revision];
            assert_eq!(history[history.len() - 1], last[..width], "{person}");
        }
    }
}

/// Where Java's producer puts a key: by MurmurHash2 with Kafka's seed.
fn java_partition(key: &[u8], partitions: u32) -> i32 {
    const M: u32 = 0x5bd1_e995;
    let mut hash: u32 = 0x9747_b28c ^ key.len() as u32;
    for chunk in key.chunks(4) {
        let word = chunk.iter().rev().fold(0, |word: u32, &byte| (word << 8) | u32::from(byte));
        let mixed = word.wrapping_mul(M);
        hash = match chunk.len() {
            4 => hash.wrapping_mul(M) ^ (mixed ^ (mixed >> 24)).wrapping_mul(M),
            _ => (hash ^ word).wrapping_mul(M),
        };
    }
    hash = (hash ^ (hash >> 13)).wrapping_mul(M);
    (((hash ^ (hash >> 15)) & 0x7fff_ffff) % partitions) as i32
}

/// Each key's values in order, having checked that they are all on its partition.
fn by_person(records: &[OwnedMessage], partitions: u32) -> ByPerson<Vec<String>> {
    let mut values = ByPerson::<Vec<String>>::new();
    for record in records {
        let wanted = java_partition(record.key().unwrap(), partitions);
        assert_eq!(record.partition(), wanted, "{} in {}", key(record), record.topic());
        values.entry(key(record)).or_default().push(value(record).to_owned());
    }
    values
}

/// The numbers in each of a key's values, having checked that each value is news: none of its
/// numbers has gone back, and one has gone on.
fn rising(person: &str, values: &[String]) -> Vec<Vec<i64>> {
    let numbers = |value: &String| -> Vec<i64> {
        value.split([':', ',', '}']).filter_map(|part| part.parse().ok()).collect()
    };
    let history: Vec<_> = values.iter().map(numbers).collect();
    for pair in history.windows(2) {
        let (old, new) = (&pair[0], &pair[1]);
        let keeps_up = old.iter().zip(new).all(|(before, after)| before <= after);
        assert!(old < new && keeps_up, "{person}: {pair:?}");
    }
    history
}

#[test]
fn twenty_kills_under_load_leave_every_sink_exactly_right() {
    let mut site = Site::new("shop");
    site.declare("STREAM", "shop_views", "person STRING KEY, id BIGINT", 4);
    site.declare("TABLE", "shop_users", "person STRING PRIMARY KEY, region INT", 3);
    site.declare("STREAM", "shop_orders", "person STRING KEY, id BIGINT, amount INT", 3);
    site.declare("STREAM", "shop_payments", "person STRING KEY, amount BIGINT", 4);
    site.declare("TABLE", "shop_profiles", "person STRING PRIMARY KEY, revision INT", 2);
    site.run(QUERIES);

    let mut shop = Shop::new(site.kafka);
    std::thread::scope(|scope| {
        let (allow, allowed) = mpsc::channel::<i64>();
        let shop = &mut shop;
        scope.spawn(move || {
            for rounds in allowed {
                while shop.rounds < rounds {
                    shop.round();
                }
            }
        });
        let (mut rng, mut seen) = (fastrand::Rng::with_seed(20), 0);
        for kill in 1..=KILLS {
            let goal = seen + rng.i64(1..2 * LEAD * VIEWS_PER_ROUND);
            eventually("enough views are counted", || {
                let counted = site.number("SELECT coalesce(sum(hits), 0) FROM shop_counts");
                assert!(counted >= seen, "the count went back from {seen} to {counted}");
                seen = counted;
                allow.send(seen / VIEWS_PER_ROUND + LEAD).unwrap();
                (seen >= goal).then_some(())
            });
            site.restart(if kill.is_multiple_of(4) { Stop::DiskLost } else { Stop::Killed });
        }
    });

    for (topic, partitions, wanted) in
        [("SHOP_ENRICHED", 4, &shop.enriched), ("SHOP_LARGE", 3, &shop.large)]
    {
        let found = by_person(&site.written(topic), partitions);
        assert!(found.keys().eq(wanted.keys()), "{topic}: {:?}", found.keys());
        for (person, values) in &found {
            assert_same(&format!("{person} in {topic}"), values, &wanted[person]);
        }
    }
    let counts = by_person(&site.written("SHOP_COUNTS"), 4);
    assert!(counts.keys().eq(shop.enriched.keys()));
    for (person, values) in &counts {
        let views = shop.enriched[person].len() as i64;
        assert_eq!(rising(person, values).pop().unwrap(), [views], "{person}");
    }
    shop.assert_spending(&site.written("SHOP_SPEND"), 2);
    shop.assert_spending(&site.written("SHOP_360"), 3);

    // Either side alone rewrites a customer's row.
    site.send([shop.profile("person-0")]);
    shop.assert_spending(&site.written("SHOP_360"), 3);
    site.send([shop.payment("person-0")]);
    shop.assert_spending(&site.written("SHOP_360"), 3);
    assert_eq!(site.number("SELECT count(*) FROM weir.errors"), 0);
}

#[test]
fn a_server_that_fences_a_frozen_one_repeats_none_of_its_records() {
    let numbers = |range: Range<i64>| {
        range.map(|n| record("rival_in", "k", NINE + n, format!(r#"{{"n":{n}}}"#)))
    };
    let mut site = Site::new("rival");
    site.declare("STREAM", "rival_in", "k STRING KEY, n INT", 2);
    site.run("CREATE STREAM rival_out AS SELECT * FROM rival_in");
    site.send_singly(numbers(0..1));
    site.send(numbers(1..3000));
    // Its publisher is at work on these as soon as they have committed.
    eventually("more is read", || {
        (site.number("SELECT sum(position) FROM weir.sources WHERE name = 'rival_in'") > 1)
            .then_some(())
    });
    site.weir.signal("STOP");
    site.send(numbers(3000..4000));

    let mut first = std::mem::replace(&mut site.weir, Weir::on(site.kafka, "rival"));
    first.signal("CONT");
    site.client = connect(&site.weir);
    site.send(numbers(4000..5000));
    assert_eq!(code(&eventually("the first is fenced", || first.try_connect().err())), "57P03");
    site.send(numbers(5000..5010));
    let wanted: Vec<_> = numbers(0..5010).collect();
    assert_same("rival_out", &lines(&site.written("rival_out")), &lines(&wanted));
}
