package weir.bench.streams;

import java.util.Map;
import java.util.Properties;
import org.apache.kafka.streams.state.RocksDBConfigSetter;
import org.rocksdb.BlockBasedTableConfig;
import org.rocksdb.Cache;
import org.rocksdb.LRUCache;
import org.rocksdb.Options;

/** Every setting in which the peer departs from Kafka Streams' defaults, all for throughput. */
public final class Tuning implements RocksDBConfigSetter {
  private static final int MIB = 1024 * 1024;

  private Cache blocks;

  static Properties settings() {
    Properties settings = new Properties();
    settings.put("processing.guarantee", "exactly_once_v2");
    settings.put("num.stream.threads", "2");
    settings.put("topology.optimization", "all");

    // Each commit flushes the record cache, so exactly-once's default of 100 ms would leave it
    // nothing to merge. This is at-least-once's default. Progress spares it the last wait.
    settings.put("commit.interval.ms", "30000");
    settings.put("producer.transaction.timeout.ms", "300000");
    settings.put("statestore.cache.max.bytes", "" + 512 * MIB);
    settings.put("rocksdb.config.setter", Tuning.class.getName());

    settings.put("producer.batch.size", "" + MIB / 4);
    settings.put("producer.compression.type", "lz4");
    settings.put("consumer.max.partition.fetch.bytes", "" + 4 * MIB);
    settings.put("consumer.max.poll.records", "5000");
    // A fetch that waits on an empty repartition topic holds up the next one of the input.
    settings.put("consumer.fetch.max.wait.ms", "50");
    return settings;
  }

  /** Gives each store's partition room for its share of a million keys. */
  @Override
  public void setConfig(String store, Options options, Map<String, Object> settings) {
    blocks = new LRUCache(64L * MIB);
    // Starting from the given table format keeps its Bloom filter.
    BlockBasedTableConfig table = (BlockBasedTableConfig) options.tableFormatConfig();
    options.setTableFormatConfig(table.setBlockCache(blocks));
    options.setWriteBufferSize(32L * MIB);
  }

  @Override
  public void close(String store, Options options) {
    blocks.close();
  }
}
