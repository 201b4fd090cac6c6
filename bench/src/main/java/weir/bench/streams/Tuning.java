package weir.bench.streams;

import java.util.Map;
import java.util.Properties;
import org.apache.kafka.streams.state.RocksDBConfigSetter;
import org.rocksdb.BlockBasedTableConfig;
import org.rocksdb.Cache;
import org.rocksdb.LRUCache;
import org.rocksdb.Options;
import org.rocksdb.WriteBufferManager;
import weir.bench.Broker;

/** Every setting in which the peer departs from Kafka Streams' defaults, all for throughput. */
public final class Tuning implements RocksDBConfigSetter {
  private static final long MIB = 1024 * 1024;
  private static final String ROCKSDB_BYTES = "bench.rocksdb.bytes";

  // Shared by all the stores, which is how Kafka Streams' guide bounds their memory.
  private static Cache blocks;
  private static WriteBufferManager writes;

  /** RocksDB has the other quarter. */
  static int heapMib(int memoryMib) {
    return memoryMib * 3 / 4;
  }

  static Properties settings(weir.bench.Options options) {
    Properties settings = new Properties();
    settings.put("processing.guarantee", "exactly_once_v2");
    settings.put("num.stream.threads", Math.min(options.cores, Broker.PARTITIONS));
    settings.put("topology.optimization", "all");

    // Each commit flushes the record cache, so exactly-once's default of 100 ms would leave it
    // nothing to merge. This is at-least-once's default. Progress spares it the last wait.
    settings.put("commit.interval.ms", 30_000);
    settings.put("producer.transaction.timeout.ms", 300_000);
    settings.put("statestore.cache.max.bytes", options.memoryMib * MIB / 4);
    settings.put("rocksdb.config.setter", Tuning.class.getName());
    settings.put(ROCKSDB_BYTES, options.memoryMib * MIB / 4);

    settings.put("producer.batch.size", MIB / 4);
    settings.put("producer.compression.type", "lz4");
    settings.put("consumer.max.partition.fetch.bytes", 4 * MIB);
    settings.put("consumer.max.poll.records", 5000);
    // A fetch that waits on an empty repartition topic holds up the next one of the input.
    settings.put("consumer.fetch.max.wait.ms", 50);
    return settings;
  }

  @Override
  public void setConfig(String store, Options options, Map<String, Object> settings) {
    synchronized (Tuning.class) {
      if (blocks == null) {
        long bytes = Long.parseLong(settings.get(ROCKSDB_BYTES).toString());
        blocks = new LRUCache(bytes);
        writes = new WriteBufferManager(bytes / 2, blocks);
      }
    }
    // Starting from the given table format keeps its Bloom filter.
    BlockBasedTableConfig table = (BlockBasedTableConfig) options.tableFormatConfig();
    options.setTableFormatConfig(table.setBlockCache(blocks));
    options.setWriteBufferManager(writes);
    options.setWriteBufferSize(32 * MIB);
  }

  /** The cache outlives each store. */
  @Override
  public void close(String store, Options options) {}
}
