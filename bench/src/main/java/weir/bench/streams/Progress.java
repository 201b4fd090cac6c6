package weir.bench.streams;

import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.atomic.AtomicLong;
import org.apache.kafka.clients.consumer.OffsetAndMetadata;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.streams.processor.PunctuationType;
import org.apache.kafka.streams.processor.api.FixedKeyProcessor;
import org.apache.kafka.streams.processor.api.FixedKeyProcessorContext;
import org.apache.kafka.streams.processor.api.FixedKeyProcessorSupplier;
import org.apache.kafka.streams.processor.api.FixedKeyRecord;
import org.apache.kafka.streams.processor.api.RecordMetadata;

/**
 * Knows when a topology has read all its records, and which offsets must then be committed.
 *
 * <p>It also asks for a commit as soon as a topic is exhausted. Without that, the peer would be
 * timed idling until its next commit, once for each topic that the records pass through.
 */
public final class Progress {
  private static final Duration TICK = Duration.ofMillis(20);

  /** For each topic, how many records are yet to be reported as read. */
  private final List<AtomicLong> unread = new ArrayList<>();

  private final Map<TopicPartition, Long> lastOffsets = new ConcurrentHashMap<>();

  /** A pass-through step for topics that will together carry the given number of records. */
  public <K, V> FixedKeyProcessorSupplier<K, V, V> watch(long records) {
    AtomicLong topic = new AtomicLong(records);
    unread.add(topic);
    return () -> new Watcher<>(topic);
  }

  boolean allRead() {
    return unread.stream().allMatch(topic -> topic.get() == 0);
  }

  boolean coveredBy(Map<TopicPartition, OffsetAndMetadata> committed) {
    return lastOffsets.entrySet().stream()
        .allMatch(
            last -> {
              OffsetAndMetadata next = committed.get(last.getKey());
              return next != null && next.offset() > last.getValue();
            });
  }

  /** Watches one partition. It reports once a tick, so that threads share nothing per record. */
  private final class Watcher<K, V> implements FixedKeyProcessor<K, V, V> {
    private final AtomicLong unreadInTopic;
    private FixedKeyProcessorContext<K, V> context;
    private RecordMetadata last;
    private long unreported;
    private boolean finished;

    Watcher(AtomicLong unreadInTopic) {
      this.unreadInTopic = unreadInTopic;
    }

    @Override
    public void init(FixedKeyProcessorContext<K, V> context) {
      this.context = context;
      context.schedule(TICK, PunctuationType.WALL_CLOCK_TIME, now -> report());
    }

    @Override
    public void process(FixedKeyRecord<K, V> record) {
      last = context.recordMetadata().orElseThrow();
      unreported++;
      context.forward(record);
    }

    private void report() {
      if (unreported > 0) {
        lastOffsets.put(new TopicPartition(last.topic(), last.partition()), last.offset());
        unreadInTopic.addAndGet(-unreported);
        unreported = 0;
      }
      if (!finished && unreadInTopic.get() == 0) {
        finished = true;
        context.commit();
      }
    }
  }
}
