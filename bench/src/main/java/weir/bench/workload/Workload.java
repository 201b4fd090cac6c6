package weir.bench.workload;

import java.util.List;
import java.util.Map;
import java.util.function.Consumer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.streams.StreamsBuilder;
import weir.bench.streams.Progress;

/** One job: its input, its right answer, and how each engine is asked to compute it. */
public interface Workload {
  /**
   * The job in Weir's SQL.
   *
   * @param sources declare the topics, untimed
   * @param view is timed, and returns once all the input is committed
   * @param answer reads the result as two columns, a key and a value
   */
  record Sql(List<String> sources, String view, String answer) {}

  /** Every workload, at the given size. */
  static List<Workload> all(int records, int users) {
    return List.of(new CountByUser(records, users));
  }

  /** Its name in the options and in bench.json. */
  String name();

  /** How many records it generates. */
  int records();

  /** The topics that it reads. */
  List<String> topics();

  /** Generates the input, the same every time, and returns the right answer by key. */
  Map<String, String> generate(Consumer<ProducerRecord<String, String>> out);

  /** The job for Weir. */
  Sql sql();

  /**
   * Builds the job for Kafka Streams, and returns the name of the store that holds the answer.
   * Every topic read, a repartition topic too, must pass through {@link Progress#watch}.
   */
  String topology(StreamsBuilder builder, Progress progress);
}
