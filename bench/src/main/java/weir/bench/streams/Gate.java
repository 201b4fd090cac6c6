package weir.bench.streams;

import java.time.Duration;
import java.util.Map;
import org.apache.kafka.clients.consumer.Consumer;
import org.apache.kafka.clients.consumer.ConsumerRecords;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.streams.processor.internals.DefaultKafkaClientSupplier;

/** Holds back the input until the clock starts, so that joining the group is not timed. */
final class Gate extends DefaultKafkaClientSupplier {
  private volatile boolean open;

  void open() {
    open = true;
  }

  @Override
  public Consumer<byte[], byte[]> getConsumer(Map<String, Object> settings) {
    return new KafkaConsumer<>(settings, new ByteArrayDeserializer(), new ByteArrayDeserializer()) {
      private boolean holding = true;

      @Override
      public ConsumerRecords<byte[], byte[]> poll(Duration timeout) {
        if (!open) {
          pause(assignment());
          // A short poll, so as to notice the opening at once.
          return super.poll(Duration.ofMillis(5));
        }
        if (holding) {
          holding = false;
          resume(assignment());
        }
        return super.poll(timeout);
      }
    };
  }
}
