import static org.junit.jupiter.api.Assertions.assertEquals;

import com.zaxxer.hikari.HikariDataSource;
import java.util.Collections;
import java.util.List;
import java.util.concurrent.Callable;
import java.util.concurrent.Executors;
import org.junit.jupiter.api.Test;

/** Connections that HikariCP shares out and resets. */
class PoolTest {
  private static HikariDataSource pool(int size) {
    var pool = new HikariDataSource();
    pool.setJdbcUrl(Server.URL);
    pool.setMaximumPoolSize(size);
    pool.setSchema("public");
    pool.setTransactionIsolation("TRANSACTION_READ_COMMITTED");
    return pool;
  }

  @Test
  void concurrentUpdatesAllCount() throws Exception {
    var threads = Executors.newFixedThreadPool(8);
    try (var pool = pool(4);
        var db = pool.getConnection()) {
      Server.run(db, "CREATE TABLE counter (n int); INSERT INTO counter VALUES (0)");
      Callable<Integer> increment =
          () -> {
            try (var borrowed = pool.getConnection()) {
              return borrowed.createStatement().executeUpdate("UPDATE counter SET n = n + 1");
            }
          };
      for (var updated : threads.invokeAll(Collections.nCopies(40, increment))) {
        assertEquals(1, updated.get());
      }
      assertEquals(List.of("40"), Server.column(db, "SELECT n FROM counter"));
    } finally {
      threads.shutdown();
    }
  }

  @Test
  void returnedConnectionIsReset() throws Exception {
    try (var pool = pool(1)) {
      try (var db = pool.getConnection()) {
        Server.run(db, "CREATE TABLE drafts (n int)");
        db.setSchema("pg_catalog");
        db.setAutoCommit(false);
        Server.run(db, "INSERT INTO public.drafts VALUES (1)");
      }
      try (var db = pool.getConnection()) {
        assertEquals(List.of(), Server.column(db, "SELECT n FROM drafts"));
      }
    }
  }
}
