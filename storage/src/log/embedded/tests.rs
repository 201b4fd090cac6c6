//! Settings, deletion and transactions of embedded topics.

use super::*;

const PLAIN: TopicSpec = TopicSpec { partitions: 1, replicas: None, retention: Retention::Default };

fn record(key: Option<&str>, timestamp: Option<i64>) -> Record {
    Record { partition: None, key: key.map(Vec::from), value: Some(vec![1]), timestamp }
}

fn timestamps(log: &EmbeddedLog, topic: &str) -> Vec<i64> {
    let fetched = log.reader(topic, &[(0, 0)]).unwrap().poll(Duration::ZERO).unwrap();
    fetched.iter().flat_map(Fetched::iter).map(|message| message.timestamp).collect()
}

#[test]
fn settings_and_timestamps_survive_a_restart() {
    let folder = tempfile::tempdir().unwrap();
    let retention = Retention::For { millis: 5, compacted: false };
    let spec = TopicSpec { partitions: 1, replicas: Some(3), retention };
    let log = EmbeddedLog::open(folder.path()).unwrap();
    log.ensure_topic("t", &spec).unwrap();
    log.append("t", &[Some(0), Some(-7), None].map(|at| record(None, at))).unwrap();
    drop(log);

    let log = EmbeddedLog::open(folder.path()).unwrap();
    log.ensure_topic("t", &PLAIN).unwrap();
    assert_eq!(log.describe("t").unwrap(), Some(spec));
    assert_eq!(log.describe("other").unwrap(), None);
    let read = timestamps(&log, "t");
    assert_eq!(read[..2], [0, -1]);
    assert!(read[2] > 1_600_000_000_000);
}

#[test]
fn a_time_finds_each_partitions_first_record_from_then_on() {
    let folder = tempfile::tempdir().unwrap();
    let log = EmbeddedLog::open(folder.path()).unwrap();
    log.ensure_topic("t", &TopicSpec { partitions: 3, ..PLAIN }).unwrap();
    let records = [(0, 10), (0, 30), (0, 20), (2, -1), (2, 15)]
        .map(|(partition, at)| Record { partition: Some(partition), ..record(None, Some(at)) });
    log.append("t", &records).unwrap();
    let at = |millis| log.offsets_at("t", millis).unwrap();
    assert_eq!([at(-5), at(15), at(20), at(31)], [[0, 0, 1], [1, 0, 1], [1, 0, 2], [3, 0, 2]]);
    log.trim("t", &[(0, 2)]).unwrap();
    assert_eq!(at(0), [2, 0, 1]);
}

#[test]
fn a_deleted_topic_fails_its_readers_and_its_id_is_not_reused() {
    let folder = tempfile::tempdir().unwrap();
    let log = EmbeddedLog::open(folder.path()).unwrap();
    log.ensure_topic("kept", &PLAIN).unwrap();
    log.ensure_topic("t", &PLAIN).unwrap();
    log.append("kept", &[record(None, Some(1))]).unwrap();
    log.append("t", &[record(None, Some(2))]).unwrap();
    let (id, mut reader) = (log.topic_id("t").unwrap(), log.reader("t", &[(0, 1)]).unwrap());
    let waiting = std::thread::spawn(move || reader.poll(Duration::from_secs(60)));
    log.delete_topic("t").unwrap();
    assert!(matches!(waiting.join().unwrap(), Err(Error::Rejected(_))));
    drop(log);

    let log = EmbeddedLog::open(folder.path()).unwrap();
    assert_eq!(log.topics().unwrap(), ["kept"]);
    log.ensure_topic("t", &PLAIN).unwrap();
    assert!(log.topic_id("t").unwrap() > id);
    assert_eq!(log.ends("t").unwrap(), [0]);
    assert_eq!(timestamps(&log, "kept"), [1]);
}

#[test]
fn a_transaction_appends_everything_or_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let log = EmbeddedLog::open(folder.path()).unwrap();
    log.ensure_topic("a", &PLAIN).unwrap();
    log.ensure_topic("b", &TopicSpec { retention: Retention::Compacted, ..PLAIN }).unwrap();
    let records = [record(Some("k"), Some(1)), record(None, Some(2))];
    let [keyed, keyless] = records.each_ref().map(|record| [RecordRef::from(record)]);

    for culprit in ["b", "missing"] {
        let batches = [("a", &keyed[..]), (culprit, &keyless[..])];
        let outcome = log.transactor("sinks").unwrap().commit(&batches);
        assert!(matches!(outcome, Err(Error::Refused { topic, .. }) if topic == culprit));
        assert_eq!(log.ends("a").unwrap(), [0]);
    }
    let batches = [("a", &keyless[..]), ("b", &keyed[..]), ("a", &keyed[..])];
    log.transactor("sinks").unwrap().commit(&batches).unwrap();
    assert_eq!((timestamps(&log, "a"), timestamps(&log, "b")), (vec![2, 1], vec![1]));
}

#[test]
fn a_transactor_fences_earlier_ones_with_its_id() {
    let folder = tempfile::tempdir().unwrap();
    let log = EmbeddedLog::open(folder.path()).unwrap();
    log.ensure_topic("t", &PLAIN).unwrap();
    let [mut old, mut other, mut new] = ["a", "b", "a"].map(|id| log.transactor(id).unwrap());
    let records = [RecordRef::default()];
    let batches = [("t", &records[..])];
    assert!(matches!(old.commit(&batches), Err(Error::Unavailable(_))));
    other.commit(&batches).unwrap();
    new.commit(&batches).unwrap();
    assert_eq!(log.ends("t").unwrap(), [2]);
}

#[test]
fn a_copy_opens_only_once_it_is_whole() {
    let folder = tempfile::tempdir().unwrap();
    let [original, cut, whole] = ["original", "cut", "whole"].map(|name| folder.path().join(name));
    let log = EmbeddedLog::open(&original).unwrap();
    log.ensure_topic("gone", &PLAIN).unwrap();
    log.delete_topic("gone").unwrap();
    log.ensure_topic("t", &PLAIN).unwrap();
    log.append("t", &[record(None, Some(1)), record(None, Some(2))]).unwrap();
    log.trim("t", &[(0, 1)]).unwrap();
    let copy = |to: &Path| {
        let import = Import::begin(to).unwrap();
        log.export(|key, value| import.put(std::iter::once((key, value)))).unwrap();
        import
    };

    drop(copy(&cut));
    assert!(matches!(EmbeddedLog::open(&cut), Err(Error::Mismatch(_))));
    copy(&whole).finish().unwrap();
    let copied = EmbeddedLog::open(&whole).unwrap();
    assert_eq!(copied.topic_id("t").unwrap(), log.topic_id("t").unwrap());
    assert_eq!(copied.bounds("t").unwrap(), log.bounds("t").unwrap());
}

#[test]
fn trimming_nothing_is_not_taken_for_damage() {
    let folder = tempfile::tempdir().unwrap();
    let log = EmbeddedLog::open(folder.path()).unwrap();
    log.ensure_topic("t", &PLAIN).unwrap();
    log.append("t", &[record(None, Some(4))]).unwrap();
    log.trim("t", &[(0, 0)]).unwrap();
    drop(log);
    assert_eq!(timestamps(&EmbeddedLog::open(folder.path()).unwrap(), "t"), [4]);
}
