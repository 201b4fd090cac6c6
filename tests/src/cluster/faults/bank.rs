//! The campaign's clients, and what they check.
//!
//! Money moves between accounts in two ways: *transfers* are transactions on any node, and
//! *payments* are records on a topic. Each node has a writer and a reader, and there are as many
//! subscribers, who move on to the next node when they lose one.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use fastrand::Rng;
use postgres::{Client, Config, NoTls};
use rdkafka::Message;
use rdkafka::producer::BaseProducer;

use crate::cluster::{connect, session};
use crate::harness::{Kafka, Sql, Weir, code, eventually};

const ACCOUNTS: i64 = 50;
const OPENING: i64 = 1000;
const TOTAL: i64 = ACCOUNTS * OPENING;
/// The sum of each balance times its account's number. A move *shifts* it by a known amount.
const MOMENT: i64 = OPENING * ACCOUNTS * (ACCOUNTS - 1) / 2;
/// Between a client's turns, so that three nodes keep up on two cores.
const PAUSE: Duration = Duration::from_millis(100);

const SCHEMA: &str = "
    CREATE TABLE accounts (id INT PRIMARY KEY, balance BIGINT);
    CREATE TABLE transfers (id BIGINT PRIMARY KEY, payer INT, payee INT, amount INT);
    CREATE STREAM payments (id BIGINT KEY, payer INT, payee INT, amount INT)
      WITH (kafka_topic = 'payments', format = 'json', partitions = 3);
    CREATE MATERIALIZED VIEW balances WITH (history = '3 minutes') AS
      SELECT id, sum(amount)::bigint AS balance FROM (
        SELECT id, balance AS amount FROM accounts
        UNION ALL SELECT payer, -amount FROM payments
        UNION ALL SELECT payee, amount FROM payments) AS legs GROUP BY id;
    CREATE MATERIALIZED VIEW money AS SELECT sum(balance) AS total FROM balances;
    CREATE MATERIALIZED VIEW booked AS
      SELECT count(*) AS n, coalesce(sum((payee - payer) * amount), 0) AS shift FROM transfers;
    CREATE MATERIALIZED VIEW paid AS
      SELECT count(*) AS n, coalesce(sum((payee - payer) * amount), 0) AS shift FROM payments;
    CREATE SINK transfers_out FROM transfers WITH (format = 'json', partitions = 2);
    CREATE SINK balances_out FROM balances WITH (format = 'json');
    CREATE STREAM payments_out AS SELECT * FROM payments";

/// Five numbers that never change unless two relations disagree, and two that only grow.
const AUDIT: &str = "
    SELECT a.total, b.total, money.total,
      a.moment - booked.shift, b.moment - booked.shift - paid.shift, booked.n, paid.n
    FROM (SELECT sum(balance) AS total, sum(id * balance) AS moment FROM accounts) AS a,
      (SELECT sum(balance) AS total, sum(id * balance) AS moment FROM balances) AS b,
      money, booked, paid";

/// The payer, the payee and the amount.
type Move = [i64; 3];
/// By account.
type Balances = BTreeMap<i64, i64>;

/// What the clients know.
#[derive(Default)]
struct Books {
    /// Each by its id.
    transfers: Vec<Move>,
    payments: Vec<Move>,
    acknowledged: BTreeSet<usize>,
    refused: BTreeSet<usize>,
    reads: usize,
    /// What each subscriber had at its last whole epoch.
    folded: BTreeMap<usize, Balances>,
    /// The first transfer and payment since the last fault, and when one of each first got through.
    awaited: [(usize, Option<Instant>); 2],
    last_acknowledged: Option<Instant>,
    longest_pause: Duration,
}

impl Books {
    /// Some transfer (0) or payment (1) whose id is at least `id` has been seen to commit.
    fn note_news(&mut self, kind: usize, id: usize) {
        if id >= self.awaited[kind].0 {
            self.awaited[kind].1.get_or_insert_with(Instant::now);
        }
    }
}

#[derive(Default)]
struct Shared {
    books: Mutex<Books>,
    is_closing: AtomicBool,
    is_closed: AtomicBool,
}

impl Shared {
    fn books(&self) -> MutexGuard<'_, Books> {
        self.books.lock().unwrap()
    }

    fn spawn(
        self: &Arc<Self>,
        name: String,
        client: impl FnOnce(&Self) + Send + 'static,
    ) -> JoinHandle<()> {
        let shared = self.clone();
        std::thread::Builder::new().name(name).spawn(move || client(&shared)).unwrap()
    }
}

pub struct Bank {
    shared: Arc<Shared>,
    writers: Vec<JoinHandle<()>>,
    readers: Vec<JoinHandle<()>>,
}

impl Bank {
    pub fn open(kafka: &Kafka, nodes: &[Weir], seed: u64) -> Self {
        let mut client = connect(&nodes[0]);
        client.run(SCHEMA);
        client.run(&format!(
            "INSERT INTO accounts SELECT id, {OPENING} FROM generate_series(0, {ACCOUNTS} - 1) id"
        ));
        let (shared, mut rng) = (Arc::<Shared>::default(), Rng::with_seed(seed));
        let (producer, own) =
            (kafka.producer_with(&[("reconnect.backoff.max.ms", "200")]), rng.fork());
        let mut writers = vec![shared.spawn("payer".to_owned(), move |it| pay(it, &producer, own))];
        let mut readers = Vec::new();
        for (at, node) in nodes.iter().enumerate() {
            let (writing, reading, own) = (session(node), session(node), rng.fork());
            let all: Vec<_> = nodes.iter().map(session).collect();
            let name = |role: &str| format!("{role} of node {}", node.port);
            writers.push(shared.spawn(name("writer"), move |it| transfer(it, &writing, own)));
            readers.push(shared.spawn(name("reader"), move |it| audit(it, &reading)));
            readers.push(shared.spawn(name("subscriber"), move |it| follow(it, &all, at)));
        }
        Self { shared, writers, readers }
    }

    #[track_caller]
    pub fn assert_well(&self) {
        for client in self.writers.iter().chain(&self.readers) {
            assert!(!client.is_finished(), "the {} has failed", client.thread().name().unwrap());
        }
    }

    /// From now on, only what has yet to be begun is news.
    pub fn expect_news(&self) -> Instant {
        let mut books = self.shared.books();
        books.awaited = [(books.transfers.len(), None), (books.payments.len(), None)];
        Instant::now()
    }

    /// When both a new transfer had been acknowledged and a new payment had been read.
    pub fn news(&self) -> Option<Instant> {
        let [(_, transfer), (_, payment)] = self.shared.books().awaited;
        Some(transfer?.max(payment?))
    }

    /// Between acknowledgements, since it was last asked.
    pub fn longest_pause(&self) -> Duration {
        std::mem::take(&mut self.shared.books().longest_pause)
    }

    /// Stops writing, and checks every node, subscriber and sink against the books.
    pub fn close(mut self, kafka: &Kafka, nodes: &[Weir]) {
        self.assert_well();
        self.shared.is_closing.store(true, Ordering::Relaxed);
        self.writers.drain(..).for_each(|writer| writer.join().unwrap());
        let table = |weir: &Weir, sql: &str| {
            eventually("a node answers", || numbers(&mut connect(weir), sql))
        };
        table(&nodes[0], "FLUSH");

        let stored = table(&nodes[0], "SELECT * FROM transfers ORDER BY id");
        let ids: BTreeSet<_> = stored.iter().map(|row| row[0] as usize).collect();
        let wanted = self.shared.books().balances_with(&ids, &stored);
        for node in nodes {
            assert!(table(node, "SELECT * FROM transfers ORDER BY id") == stored);
            let balances = table(node, "SELECT * FROM balances");
            assert_eq!(balances.iter().map(|row| (row[0], row[1])).collect::<Balances>(), wanted);
        }
        eventually("every subscriber has what the view has", || {
            self.assert_well();
            let books = self.shared.books();
            (0..nodes.len()).all(|at| books.folded.get(&at) == Some(&wanted)).then_some(())
        });
        self.shared.is_closed.store(true, Ordering::Relaxed);
        self.readers.drain(..).for_each(|reader| reader.join().unwrap());

        let books = self.shared.books();
        let transfers = ids.iter().map(|&id| (id as i64, json(books.transfers[id])));
        assert_once(kafka, "transfers_out", transfers);
        assert_once(kafka, "payments_out", (0..).zip(books.payments.iter().copied().map(json)));
        let latest: BTreeMap<_, _> = records(kafka, "balances_out").into_iter().collect();
        let value = |(&id, balance): (&i64, &i64)| (id, format!("{{\"balance\":{balance}}}"));
        assert_eq!(latest, wanted.iter().map(value).collect::<BTreeMap<_, _>>());

        let (acknowledged, refused) = (books.acknowledged.len(), books.refused.len());
        println!(
            "{acknowledged} transfers acknowledged, {refused} refused and {} in doubt, of which {} \
             committed; {} payments; {} reads",
            books.transfers.len() - acknowledged - refused,
            ids.len() - acknowledged,
            books.payments.len(),
            books.reads,
        );
    }
}

impl Drop for Bank {
    fn drop(&mut self) {
        self.shared.is_closing.store(true, Ordering::Relaxed);
        self.shared.is_closed.store(true, Ordering::Relaxed);
    }
}

impl Books {
    /// The right balances, if these are the transfers that have committed, as they must allow.
    fn balances_with(&self, ids: &BTreeSet<usize>, stored: &[Vec<i64>]) -> Balances {
        let lost: Vec<_> = self.acknowledged.difference(ids).collect();
        assert!(lost.is_empty(), "acknowledged transfers are missing: {lost:?}");
        let forged: Vec<_> = self.refused.intersection(ids).collect();
        assert!(forged.is_empty(), "refused transfers have committed: {forged:?}");
        for row in stored {
            assert_eq!(row[1..], self.transfers[row[0] as usize], "transfer {}", row[0]);
        }
        let mut balances: Balances = (0..ACCOUNTS).map(|id| (id, OPENING)).collect();
        for &[payer, payee, amount] in
            ids.iter().map(|&id| &self.transfers[id]).chain(&self.payments)
        {
            *balances.entry(payer).or_default() -= amount;
            *balances.entry(payee).or_default() += amount;
        }
        balances
    }
}

fn draw(rng: &mut Rng) -> Move {
    [rng.i64(0..ACCOUNTS), rng.i64(0..ACCOUNTS), rng.i64(1..100)]
}

fn json([payer, payee, amount]: Move) -> String {
    format!("{{\"payer\":{payer},\"payee\":{payee},\"amount\":{amount}}}")
}

/// Pauses, and tells whether to take another turn.
fn goes_on(until: &AtomicBool) -> bool {
    std::thread::sleep(PAUSE);
    !until.load(Ordering::Relaxed)
}

/// Whether a statement is sure to have done nothing. No fault excuses any other error than these.
#[track_caller]
fn is_refusal(error: &postgres::Error) -> bool {
    match code(error) {
        "40001" | "40P01" => true,
        // The first is a broken connection.
        "" | "08006" | "40003" | "57P01" | "57P03" => false,
        _ => panic!("{error:?}"),
    }
}

/// After an error: ends its transaction, and tells whether the connection is gone.
fn is_broken(client: &mut Client) -> bool {
    client.batch_execute("ROLLBACK").is_err()
}

/// `None` if a fault has got in the way.
#[track_caller]
fn numbers(client: &mut Client, sql: &str) -> Option<Vec<Vec<i64>>> {
    let rows = client.try_table(sql).map_err(|error| is_refusal(&error)).ok()?;
    let parse = |row: &Vec<String>| -> Vec<i64> {
        row.iter().map(|value| value.parse().unwrap_or_else(|_| panic!("{sql}: {row:?}"))).collect()
    };
    Some(rows.iter().map(parse).collect())
}

fn pay(shared: &Shared, producer: &BaseProducer, mut rng: Rng) {
    while goes_on(&shared.is_closing) {
        let record = |_| {
            let (payment, mut books) = (draw(&mut rng), shared.books());
            books.payments.push(payment);
            (Some((books.payments.len() - 1).to_string()), Some(json(payment)))
        };
        Kafka::send(producer, "payments", (0..3).map(record));
    }
}

fn transfer(shared: &Shared, node: &Config, mut rng: Rng) {
    while goes_on(&shared.is_closing) {
        let Ok(mut client) = node.connect(NoTls) else { continue };
        while goes_on(&shared.is_closing) {
            let drawn = draw(&mut rng);
            let id = {
                let mut books = shared.books();
                books.transfers.push(drawn);
                books.transfers.len() - 1
            };
            let [payer, payee, amount] = drawn;
            let writes = format!(
                "UPDATE accounts SET balance = balance - {amount} WHERE id = {payer};
                 UPDATE accounts SET balance = balance + {amount} WHERE id = {payee};
                 INSERT INTO transfers VALUES ({id}, {payer}, {payee}, {amount})"
            );
            // Without BEGIN, the server may run the statements again by itself.
            let sql = if rng.bool() { format!("BEGIN; {writes}; COMMIT") } else { writes };
            let Err(error) = client.batch_execute(&sql) else {
                let (mut books, now) = (shared.books(), Instant::now());
                books.acknowledged.insert(id);
                books.note_news(0, id);
                let pause = now - books.last_acknowledged.replace(now).unwrap_or(now);
                books.longest_pause = books.longest_pause.max(pause);
                continue;
            };
            if is_refusal(&error) {
                shared.books().refused.insert(id);
            }
            if is_broken(&mut client) {
                break;
            }
        }
    }
}

/// Every read is whole, has all that was acknowledged before it, and is no older than the last.
fn audit(shared: &Shared, node: &Config) {
    while goes_on(&shared.is_closed) {
        let Ok(mut client) = node.connect(NoTls) else { continue };
        let mut seen = [0; 2];
        while goes_on(&shared.is_closed) {
            let acknowledged = shared.books().acknowledged.len();
            let Some(rows) = numbers(&mut client, AUDIT) else {
                if is_broken(&mut client) {
                    break;
                }
                continue;
            };
            let [row] = &rows[..] else { panic!("the audit gives {rows:?}") };
            assert_eq!(row[..5], [TOTAL, TOTAL, TOTAL, MOMENT, MOMENT], "{row:?}");
            let (booked, paid) = (row[5] as usize, row[6] as usize);
            assert!(booked >= seen[0] && paid >= seen[1], "{row:?} was read after {seen:?}");
            assert!(booked >= acknowledged, "{booked} of {acknowledged} transfers are there");
            seen = [booked, paid];

            let mut books = shared.books();
            let most = [books.transfers.len() - books.refused.len(), books.payments.len()];
            books.reads += 1;
            if paid > 0 {
                books.note_news(1, paid - 1);
            }
            drop(books);
            assert!(booked <= most[0] && paid <= most[1], "{row:?} has more than {most:?}");
        }
    }
}

/// Folds a subscription to the balances, which takes one snapshot and then only ever resumes.
fn follow(shared: &Shared, nodes: &[Config], own: usize) {
    let (mut balances, mut epoch) = (Balances::new(), None::<i64>);
    for node in nodes.iter().cycle().skip(own).take_while(|_| goes_on(&shared.is_closed)) {
        let Ok(mut client) = node.connect(NoTls) else { continue };
        let after = epoch.map_or(String::new(), |epoch| format!("AFTER {epoch}"));
        let declare = format!(
            "BEGIN; DECLARE c CURSOR FOR SUBSCRIBE balances WITH (progress = true) {after}"
        );
        let (mut outcome, mut pending) = (client.try_table(&declare), Vec::new());
        while let Ok(rows) = &outcome {
            for row in rows {
                let number = |at: usize| row[at].parse::<i64>().unwrap();
                if number(1) != 0 {
                    assert!(Some(number(0)) > epoch, "{row:?} came after epoch {epoch:?}");
                    pending.push([number(1), number(2), number(3)]);
                    continue;
                }
                assert!(Some(number(0)) >= epoch, "{row:?} came after epoch {epoch:?}");
                epoch = Some(number(0));
                fold(&mut balances, std::mem::take(&mut pending), number(0));
                shared.books().folded.insert(own, balances.clone());
            }
            if shared.is_closed.load(Ordering::Relaxed) {
                return;
            }
            outcome = client.try_table("FETCH 1000 c WITH (timeout = '300ms')");
        }
        // This node may have yet to show the epoch that the last one did.
        if let Some(error) = outcome.err().filter(|error| code(error) != "22023") {
            is_refusal(&error);
        }
    }
}

/// Applies one epoch's changes, each a diff, an account and a balance.
fn fold(balances: &mut Balances, mut changes: Vec<[i64; 3]>, epoch: i64) {
    changes.sort();
    for &[diff, id, balance] in &changes {
        let fits = match diff {
            -1 => balances.remove(&id) == Some(balance),
            1 => balances.insert(id, balance).is_none(),
            _ => false,
        };
        assert!(fits, "account {id} can't have changed so in epoch {epoch}: {changes:?}");
    }
    assert_eq!(balances.values().sum::<i64>(), TOTAL, "in epoch {epoch}: {changes:?}");
}

/// A sink's keys and values.
fn records(kafka: &Kafka, topic: &str) -> Vec<(i64, String)> {
    let text = |bytes: Option<&[u8]>| String::from_utf8(bytes.expect(topic).to_vec()).unwrap();
    let all = kafka.consume(topic);
    all.iter().map(|record| (text(record.key()).parse().unwrap(), text(record.payload()))).collect()
}

#[track_caller]
fn assert_once(kafka: &Kafka, topic: &str, wanted: impl Iterator<Item = (i64, String)>) {
    let mut missing: BTreeSet<_> = wanted.collect();
    for record in records(kafka, topic) {
        assert!(missing.remove(&record), "{topic} has {record:?} twice, or wrongly");
    }
    assert!(missing.is_empty(), "{topic} lacks {} from {:?}", missing.len(), missing.first());
}
