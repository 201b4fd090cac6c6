package weir.bench;

import java.time.Duration;
import java.time.Instant;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletionException;
import java.util.concurrent.atomic.AtomicReference;
import java.util.concurrent.locks.LockSupport;
import java.util.function.Consumer;
import java.util.function.Predicate;
import java.util.stream.IntStream;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.clients.admin.OffsetSpec;
import org.apache.kafka.clients.consumer.CloseOptions;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.Callback;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.Producer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.KafkaFuture;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.errors.RetriableException;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.Serializer;
import org.apache.kafka.common.serialization.StringSerializer;

/** The benchmark's topics. It deletes only those that it has named. */
public final class Broker implements AutoCloseable {
  public static final int PARTITIONS = 4;

  /** Gives a topic's records, the same every time. */
  public interface Generator {
    /** Hands over each record in turn. */
    void generate(Consumer<ProducerRecord<String, String>> out);
  }

  private final String address;
  private final Admin admin;

  /** Connects to the broker at HOST:PORT. */
  public Broker(String address) {
    this.address = address;
    admin = Admin.create(Map.of("bootstrap.servers", address));
  }

  /** Creates a topic that keeps records however old they are, and waits until it can be used. */
  public void create(String topic) {
    NewTopic wanted = new NewTopic(topic, PARTITIONS, (short) 1);
    await(admin.createTopics(List.of(wanted.configs(Map.of("retention.ms", "-1")))).all());
    size(topic);
  }

  /** Fills a topic, unless it already has that many records: so name it after its contents. */
  public void fill(String topic, long records, Generator generator) {
    fill(topic, records, new StringSerializer(), generator::generate);
  }

  /** The same, for keys and values of any type. */
  public <T> void fill(
      String topic,
      long records,
      Serializer<T> serializer,
      Consumer<Consumer<ProducerRecord<T, T>>> generator) {
    if (!await(admin.listTopics().names()).contains(topic)) {
      create(topic);
    }
    long present = size(topic);
    if (present == records) {
      return;
    }
    if (present > 0) {
      delete(topic::equals);
      create(topic);
    }
    System.out.printf("producing %,d records to %s%n", records, topic);
    AtomicReference<Exception> failure = new AtomicReference<>();
    Callback noteFailure = (metadata, error) -> failure.compareAndSet(null, error);
    try (Producer<T, T> producer = producer(100, serializer)) {
      generator.accept(record -> producer.send(record, noteFailure));
    }
    if (failure.get() != null) {
      throw new Failure("could not produce the input: " + failure.get());
    }
  }

  /** A producer that sends at once. */
  public Producer<String, String> producer() {
    return producer(0, new StringSerializer());
  }

  private <T> Producer<T, T> producer(int linger, Serializer<T> serializer) {
    // One request at a time: a new partition may refuse the first, and later ones must not pass it.
    Map<String, Object> settings =
        Map.of(
            "bootstrap.servers", address,
            "compression.type", "lz4",
            "batch.size", linger > 0 ? 256 * 1024 : 16 * 1024,
            "linger.ms", linger,
            "max.in.flight.requests.per.connection", 1);
    return new KafkaProducer<>(settings, serializer, serializer);
  }

  /** A consumer of the committed records in these partitions, from their start. */
  public KafkaConsumer<byte[], byte[]> consumer(List<TopicPartition> partitions) {
    Map<String, Object> settings =
        Map.of(
            "bootstrap.servers", address,
            "isolation.level", "read_committed",
            "auto.offset.reset", "earliest",
            "max.partition.fetch.bytes", 4 << 20,
            "receive.buffer.bytes", -1,
            "max.poll.records", 5000);
    KafkaConsumer<byte[], byte[]> consumer =
        new KafkaConsumer<>(settings, new ByteArrayDeserializer(), new ByteArrayDeserializer());
    consumer.assign(partitions);
    return consumer;
  }

  /** The partitions of any of the benchmark's topics. */
  public static List<TopicPartition> partitions(String topic) {
    return IntStream.range(0, PARTITIONS).mapToObj(n -> new TopicPartition(topic, n)).toList();
  }

  /** Reads what is committed in these partitions now. */
  public void read(List<TopicPartition> partitions, Consumer<ConsumerRecord<byte[], byte[]>> out) {
    KafkaConsumer<byte[], byte[]> consumer = consumer(partitions);
    try {
      Map<TopicPartition, Long> ends = consumer.endOffsets(partitions);
      List<TopicPartition> unread = new ArrayList<>(partitions);
      while (!unread.isEmpty()) {
        consumer.poll(Duration.ofMillis(20)).forEach(out);
        unread.removeIf(partition -> consumer.position(partition) >= ends.get(partition));
      }
    } finally {
      // Without waiting for its last, empty fetch.
      consumer.close(CloseOptions.timeout(Duration.ZERO));
    }
  }

  /** The sum of its end offsets. It waits for a new topic's partitions to have their leader. */
  private long size(String topic) {
    Map<TopicPartition, OffsetSpec> ends = new HashMap<>();
    partitions(topic).forEach(partition -> ends.put(partition, OffsetSpec.latest()));
    Instant deadline = Instant.now().plusSeconds(60);
    while (true) {
      try {
        return await(admin.listOffsets(ends).all()).values().stream()
            .mapToLong(end -> end.offset())
            .sum();
      } catch (CompletionException error) {
        if (!(error.getCause() instanceof RetriableException) || Instant.now().isAfter(deadline)) {
          throw error;
        }
        LockSupport.parkNanos(20_000_000);
      }
    }
  }

  void delete(Predicate<String> topics) {
    List<String> names = await(admin.listTopics().names()).stream().filter(topics).toList();
    await(admin.deleteTopics(names).all());
  }

  private static <T> T await(KafkaFuture<T> future) {
    return future.toCompletionStage().toCompletableFuture().join();
  }

  @Override
  public void close() {
    admin.close();
  }
}
