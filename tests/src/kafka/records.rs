//! Records as brokers really keep them: compressed, compacted, large, and in new partitions.

use rdkafka::Message;

use super::{assert_counted, counting, numbers, transact, transactional};
use crate::harness::{Kafka, Sql, Weir, eventually};

#[test]
fn every_codec_is_read_and_written() {
    let kafka = Kafka::shared();
    for codec in ["gzip", "snappy", "lz4", "zstd"] {
        // The broker compresses these with Java's libraries, whose framing isn't librdkafka's.
        let (input, output) = (format!("{codec}-in"), format!("{codec}-out"));
        kafka.create_with(&input, 1, &[("compression.type", codec)]);
        kafka.produce(&input, numbers(0..200));
        let setting = format!("compression.type={codec}");
        let weir =
            Weir::with_flags(&["--brokers", &kafka.brokers, "--cluster", codec, "-X", &setting])
                .started();
        let mut client = weir.connect();
        let stream = |name: &str, topic: &str| {
            format!(
                "CREATE STREAM {name} (n BIGINT) WITH (kafka_topic = '{topic}', value_format = 'json')"
            )
        };
        client.run(&stream("s", &input));
        client.run("CREATE MATERIALIZED VIEW wide AS SELECT n, repeat('x', 500) AS filler FROM s");
        client.run(&format!("CREATE SINK k FROM wide WITH (kafka_topic = '{output}')"));
        client.run(&stream("back", &output));
        assert_eq!(client.rows("SELECT count(*), sum(n) FROM back"), ["200 19900"]);
        assert!(kafka.codecs(&input).contains(codec) && kafka.codecs(&output).contains(codec));
    }
}

#[test]
fn partitions_that_are_added_while_the_server_is_down_are_read() {
    let kafka = Kafka::shared();
    kafka.create("regrown", 1);
    kafka.produce("regrown", numbers(0..10));
    let (mut weir, _) = counting(kafka, "regrown");
    weir.kill();
    kafka.grow("regrown", 3);
    kafka.produce("regrown", numbers(10..50));
    weir.start();
    let mut client = weir.connect();
    assert_counted(&mut client, "total", 0..50);
    assert_eq!(client.rows("SELECT count(*), sum(position) FROM weir.sources"), ["3 50"]);
}

#[test]
fn a_compacted_topic_that_starts_late_and_ends_in_markers_is_read_to_its_end() {
    let kafka = Kafka::secured();
    let eager = [
        ("cleanup.policy", "compact,delete"),
        ("min.cleanable.dirty.ratio", "0"),
        ("segment.ms", "1"),
    ];
    kafka.create_with("sparse", 1, &eager);
    kafka.produce("sparse", numbers(1000..1100));
    kafka.delete_before("sparse", &[100]);
    let producer = transactional(kafka, "sparse");
    transact(&producer, "sparse", 0..10, true);
    transact(&producer, "sparse", 3..7, true);
    transact(&producer, "sparse", 500..510, false);
    // The cleaner leaves the newest segment alone.
    transact(&producer, "sparse", 600..610, false);
    let kept = eventually("the topic is compacted", || {
        Some(kafka.consume("sparse")).filter(|records| records.len() == 10)
    });
    let offsets: Vec<_> = kept.iter().map(Message::offset).collect();
    assert_eq!(offsets, [100, 101, 102, 107, 108, 109, 111, 112, 113, 114]);

    let (_weir, mut client) = counting(kafka, "sparse");
    assert_counted(&mut client, "total", 0..10);
    assert_eq!(client.rows("SELECT count(*), sum(n) FROM s"), ["10 45"]);
    assert_eq!(client.rows("SELECT position, lag FROM weir.sources"), ["138 0"]);
}

#[test]
fn the_largest_record_is_read_and_a_larger_one_is_a_bad_record() {
    const LARGEST: usize = 32 << 20;
    let kafka = Kafka::shared();
    kafka.create_with("huge", 1, &[("max.message.bytes", "67108864")]);
    // The second is also more than librdkafka would unpack, left to itself.
    for (codec, bytes) in [("none", LARGEST), ("zstd", 101_000_000), ("none", 1)] {
        let settings = [("compression.type", codec), ("message.max.bytes", "200000000")];
        Kafka::send(&kafka.producer_with(&settings), "huge", [(None, Some("x".repeat(bytes)))]);
    }
    let weir = Weir::on(kafka, "huge");
    let mut client = weir.connect();
    client.run("CREATE STREAM s (v TEXT) WITH (kafka_topic = 'huge', value_format = 'kafka')");
    client.run("CREATE MATERIALIZED VIEW sizes AS SELECT count(*), sum(octet_length(v)) FROM s");
    assert_eq!(client.rows("SELECT * FROM sizes"), [format!("2 {}", LARGEST + 1)]);
    assert_eq!(client.number("SELECT count(*) FROM weir.errors"), 1);
}
