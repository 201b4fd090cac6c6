package weir.bench;

import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.atomic.AtomicReference;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.clients.producer.Callback;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.Producer;
import org.apache.kafka.common.serialization.StringSerializer;
import weir.bench.workload.Workload;

/** The topics of the benchmark's own broker, which scripts/bench starts and throws away. */
final class Broker implements AutoCloseable {
  private static final int PARTITIONS = 4;

  private final String address;
  private final Admin admin;

  Broker(String address) {
    this.address = address;
    admin = Admin.create(Map.of("bootstrap.servers", address));
  }

  /** Creates and fills a workload's input topics, and returns the right answer. */
  Map<String, String> fill(Workload workload) throws ExecutionException, InterruptedException {
    List<NewTopic> topics =
        workload.topics().stream().map(name -> new NewTopic(name, PARTITIONS, (short) 1)).toList();
    admin.createTopics(topics).all().get();

    // One request at a time: a new partition may refuse the first, and later ones must not pass it.
    Map<String, Object> settings =
        Map.of(
            "bootstrap.servers", address,
            "compression.type", "lz4",
            "batch.size", 256 * 1024,
            "linger.ms", 100,
            "max.in.flight.requests.per.connection", 1);
    AtomicReference<Exception> failure = new AtomicReference<>();
    Callback noteFailure = (metadata, error) -> failure.compareAndSet(null, error);
    Map<String, String> answer;
    try (Producer<String, String> producer =
        new KafkaProducer<>(settings, new StringSerializer(), new StringSerializer())) {
      answer = workload.generate(record -> producer.send(record, noteFailure));
    }
    if (failure.get() != null) {
      throw new Failure("could not produce the input: " + failure.get());
    }
    return answer;
  }

  Set<String> topics() throws ExecutionException, InterruptedException {
    return admin.listTopics().names().get();
  }

  void deleteTopicsExcept(Set<String> kept) throws ExecutionException, InterruptedException {
    admin.deleteTopics(topics().stream().filter(name -> !kept.contains(name)).toList()).all().get();
  }

  @Override
  public void close() {
    admin.close();
  }
}
