package weir.bench.live;

import java.util.Arrays;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.atomic.AtomicReference;
import java.util.concurrent.locks.LockSupport;
import java.util.function.BooleanSupplier;
import org.apache.kafka.clients.producer.Producer;
import org.apache.kafka.clients.producer.ProducerRecord;
import weir.bench.Broker;
import weir.bench.Failure;

/**
 * Open-loop events on a topic, and the delay until a count that includes each is seen.
 *
 * <p>Users take turns, so a user's count says which events it includes, even if an engine merges
 * updates. A delay runs from when the event was due, so a stalled producer hides nothing.
 */
final class Traffic implements AutoCloseable {
  static final int USERS = 10_000;
  static final int RATE = 10_000;
  private static final long MILLISECOND = 1_000_000;

  /** The most events in one window. */
  private static final int RING = 1 << 22;

  private final String topic;
  private final Producer<String, String> producer;
  private final int[] counts = new int[USERS];
  private final long[] arrivals = new long[RING];
  private final AtomicInteger arrived = new AtomicInteger();
  private final AtomicReference<Exception> failure = new AtomicReference<>();
  private volatile int sent;

  Traffic(Broker broker, String topic) {
    this.topic = topic;
    broker.create(topic);
    producer = broker.producer();
    // Now, so that collecting what earlier measurements left does not count as delay.
    System.gc();
  }

  /** Turns true after that long. */
  static BooleanSupplier after(double seconds) {
    long end = System.nanoTime() + (long) (seconds * 1e9);
    return () -> System.nanoTime() >= end;
  }

  static void sleepUntil(long time) {
    while (System.nanoTime() < time) {
      LockSupport.parkNanos(time - System.nanoTime());
    }
  }

  /** The 99th percentile of nanoseconds, in milliseconds. */
  static double percentile99(long[] delays) {
    Arrays.sort(delays);
    return delays[(int) (delays.length * 0.99)] / 1e6;
  }

  /** Takes a user's new count from the one thread that reads the output. */
  void seen(int user, int count) {
    long now = System.nanoTime();
    if (count <= counts[user] || (count - 1L) * USERS + user >= sent) {
      throw new Failure("user %d's count went from %d to %d".formatted(user, counts[user], count));
    }
    while (counts[user] < count) {
      arrivals[(counts[user]++ * USERS + user) % RING] = now;
      arrived.incrementAndGet();
    }
  }

  /** Takes the error of any thread, to be thrown by the window that is running. */
  void fail(Exception error) {
    failure.compareAndSet(null, error);
  }

  int sent() {
    return sent;
  }

  /** Sends so many events a second until told to stop, and returns their delays' p99 in ms. */
  double window(int rate, BooleanSupplier stop) throws Exception {
    int first = sent;
    long start = System.nanoTime();
    do {
      sleepUntil(start + due(sent - first, rate));
      int user = sent++ % USERS;
      String json = "{\"user_id\":" + user + ",\"page\":\"/products/" + sent % 997 + "\"}";
      producer.send(new ProducerRecord<>(topic, "" + user, json), (where, error) -> fail(error));
    } while (!stop.getAsBoolean() && sent - first < RING);
    await(() -> arrived.get() == sent);
    long[] delays = new long[sent - first];
    Arrays.setAll(delays, i -> arrivals[(first + i) % RING] - start - due(i, rate));
    return percentile99(delays);
  }

  /** On whole milliseconds, as waking for each event would take the engines' processor time. */
  private static long due(int event, int rate) {
    return event * 1000L / rate * MILLISECOND;
  }

  /** Waits for output. */
  void await(BooleanSupplier done) throws Exception {
    BooleanSupplier late = after(120);
    while (!done.getAsBoolean()) {
      if (failure.get() != null) {
        throw failure.get();
      }
      if (late.getAsBoolean()) {
        throw new Failure("some events of " + topic + " never reached the output");
      }
      Thread.sleep(5);
    }
  }

  @Override
  public void close() {
    producer.close();
  }
}
