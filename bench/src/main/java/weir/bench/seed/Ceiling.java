package weir.bench.seed;

import java.util.ArrayList;
import java.util.List;
import java.util.Set;
import java.util.concurrent.Callable;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.stream.IntStream;
import org.apache.kafka.common.TopicPartition;
import weir.bench.Bench;
import weir.bench.Broker;
import weir.bench.Child;
import weir.bench.Failure;
import weir.bench.Scratch;
import weir.bench.Suite;
import weir.bench.workload.JsonFields;
import weir.bench.workload.PageViews;

/** A count with hot keys, against a program that only consumes the topic and decodes the key. */
public final class Ceiling implements Suite {
  private static final String PEER = "consume-and-decode";
  private static final JsonFields KEY = new JsonFields("campaign");

  @Override
  public List<String> names() {
    return List.of("ceiling");
  }

  @Override
  public void run(Set<String> selected, Bench bench) throws Exception {
    PageViews views = PageViews.of(bench.options.size);
    Count job = Count.byCampaign(views);
    job.fill(bench.broker);
    List<String> command =
        Child.java(
            Ceiling.class,
            List.of("-XX:+UseParallelGC", "-Xmx" + bench.options.memoryMib + "m"),
            List.of(bench.options.brokers, "" + views.records()));
    try (Scratch scratch = bench.scratch();
        Child peer = new Child(PEER, command, scratch.folder())) {
      if (bench.options.chosen(PEER)) {
        // Untimed, to warm the JVM.
        peer.ask("read");
      }
      bench.compare(
          "ceiling",
          PEER,
          "records/s",
          true,
          () -> job.inWeir(bench).recordsPerSecond(),
          () -> Double.parseDouble(peer.ask("read")));
    }
  }

  /** The peer. It takes BROKERS RECORDS, and answers each request with the rate of one reading. */
  public static void main(String[] arguments) {
    PageViews views = new PageViews(Integer.parseInt(arguments[1]));
    int threads = Math.min(Broker.PARTITIONS, Runtime.getRuntime().availableProcessors());
    ExecutorService pool = Executors.newFixedThreadPool(threads);
    Broker broker = new Broker(arguments[0]);
    List<Callable<Long>> readers = new ArrayList<>();
    for (int thread = 0; thread < threads; thread++) {
      int own = thread;
      List<TopicPartition> all = Broker.partitions(views.topic());
      List<TopicPartition> share =
          all.stream().filter(partition -> partition.partition() % threads == own).toList();
      readers.add(() -> read(broker, share));
    }
    Child.serve(
        request -> {
          long start = System.nanoTime();
          long sum = 0;
          for (Future<Long> part : pool.invokeAll(readers)) {
            sum += part.get();
          }
          double seconds = (System.nanoTime() - start) / 1e9;
          IntStream all = IntStream.range(0, views.records());
          if (sum != all.mapToLong(i -> ("c" + views.campaign(i)).hashCode()).sum()) {
            throw new Failure("the keys read are not those written");
          }
          return views.records() / seconds;
        });
  }

  /** The sum of the keys' hashes, which shows that each was decoded once. */
  private static long read(Broker broker, List<TopicPartition> partitions) {
    long[] sum = {0};
    broker.read(partitions, record -> sum[0] += KEY.read(record.value())[0].hashCode());
    return sum[0];
  }
}
