package weir.bench.live;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.IOException;
import java.sql.Connection;
import java.sql.SQLException;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.atomic.LongAdder;
import java.util.function.Consumer;
import org.postgresql.PGConnection;
import org.postgresql.copy.CopyOut;
import weir.bench.Bench;
import weir.bench.Scratch;
import weir.bench.WeirServer;

/** A server whose view {@code live} counts some traffic by user, and a subscriber that times it. */
final class LiveView implements AutoCloseable {
  final Scratch scratch;
  final Traffic traffic;
  final WeirServer weir;

  private final List<Connection> subscribers = new ArrayList<>();
  private final LongAdder copies = new LongAdder();

  LiveView(Bench bench) throws Exception {
    scratch = bench.scratch();
    traffic = new Traffic(bench.broker, scratch.id());
    weir = bench.weir(scratch, "--max-connections", "1100");
    weir.execute(
        stream("events", scratch.id()),
        "CREATE MATERIALIZED VIEW live AS"
            + " SELECT user_id, count(*) AS views FROM events GROUP BY user_id");
    subscribe(row -> traffic.seen(Integer.parseInt(row[2]), Integer.parseInt(row[3].trim())));
  }

  /** Declares a stream with the traffic's columns. */
  static String stream(String name, String topic) {
    return "CREATE STREAM %s (user_id INT, page TEXT)".formatted(name)
        + " WITH (kafka_topic = '%s', value_format = 'json')".formatted(topic);
  }

  /** Adds subscribers that only count their rows. No event may have been sent yet. */
  void addSubscribers(int count) throws SQLException {
    for (int i = 0; i < count; i++) {
      subscribe(row -> copies.increment());
    }
  }

  /** Waits until they have a row for each event, which holds while no updates are merged. */
  void awaitSubscribers() throws Exception {
    traffic.await(() -> copies.sum() == (subscribers.size() - 1L) * traffic.sent());
  }

  private void subscribe(Consumer<String[]> inserted) throws SQLException {
    Connection connection = weir.connect();
    subscribers.add(connection);
    PGConnection postgres = connection.unwrap(PGConnection.class);
    CopyOut rows = postgres.getCopyAPI().copyOut("COPY (SUBSCRIBE live) TO STDOUT");
    Runnable read =
        () -> {
          try {
            for (byte[] line = rows.readFromCopy(); line != null; line = rows.readFromCopy()) {
              String[] row = new String(line, UTF_8).split("\t");
              if (row[1].equals("1")) {
                inserted.accept(row);
              }
            }
          } catch (SQLException | RuntimeException error) {
            traffic.fail(error);
          }
        };
    new Thread(read).start();
  }

  @Override
  public void close() throws IOException, SQLException {
    try (scratch;
        traffic;
        weir) {
      for (Connection connection : subscribers) {
        connection.abort(Runnable::run);
      }
    }
  }
}
