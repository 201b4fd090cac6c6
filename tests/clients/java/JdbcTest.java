import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertNull;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.io.StringReader;
import java.io.StringWriter;
import java.math.BigDecimal;
import java.sql.Connection;
import java.sql.Date;
import java.sql.DriverManager;
import java.sql.SQLException;
import java.sql.Statement;
import java.sql.Timestamp;
import java.sql.Types;
import java.time.LocalDate;
import java.time.LocalDateTime;
import java.time.LocalTime;
import java.time.OffsetDateTime;
import java.util.List;
import java.util.UUID;
import java.util.stream.Stream;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.function.Executable;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.Arguments;
import org.junit.jupiter.params.provider.MethodSource;
import org.postgresql.PGConnection;
import org.postgresql.util.PGInterval;
import org.postgresql.util.PGobject;

/** Statements, values and transactions through pgJDBC. */
class JdbcTest {
  private Connection db;

  @BeforeEach
  void connect() throws SQLException {
    db = Server.connect();
    Server.run(db, "CREATE TABLE notes (id serial PRIMARY KEY, body text UNIQUE)");
  }

  @AfterEach
  void close() throws SQLException {
    db.close();
    try (var other = Server.connect()) {
      Server.run(other, "DROP TABLE notes");
    }
  }

  private List<String> bodies() throws SQLException {
    return Server.column(db, "SELECT body FROM notes ORDER BY id");
  }

  private static void assertFails(String state, Executable action) {
    assertEquals(state, assertThrows(SQLException.class, action).getSQLState());
  }

  private static PGobject object(String type, String text) throws SQLException {
    var object = new PGobject();
    object.setType(type);
    object.setValue(text);
    return object;
  }

  static Stream<Arguments> values() throws SQLException {
    return Stream.of(
        Arguments.of("bool", true),
        Arguments.of("int2", Short.MIN_VALUE),
        Arguments.of("int4", Integer.MAX_VALUE),
        Arguments.of("int8", Long.MIN_VALUE),
        Arguments.of("float4", 0.1f),
        Arguments.of("float8", 0.1 + 0.2),
        Arguments.of("numeric", new BigDecimal("-12345678901234567890.00100")),
        Arguments.of("text", "it's \\ 猫"),
        Arguments.of("varchar(5)", ""),
        Arguments.of("bytea", new byte[] {0, -1, 92}),
        Arguments.of("date", LocalDate.of(-43, 3, 15)),
        Arguments.of("date", Date.valueOf("1999-12-31")),
        Arguments.of("time", LocalTime.of(23, 59, 59, 999_999_000)),
        Arguments.of("timestamp", LocalDateTime.parse("1969-07-20T20:17:40.000005")),
        Arguments.of("timestamp", Timestamp.valueOf("2024-02-29 01:02:03.456")),
        Arguments.of("timestamptz", Timestamp.valueOf("2024-02-29 01:02:03.456")),
        Arguments.of("timestamptz", OffsetDateTime.parse("2024-02-29T12:00:00Z")),
        Arguments.of("interval", new PGInterval(1, 2, 3, 4, 5, 6.5)),
        Arguments.of("uuid", new UUID(1, 2)),
        Arguments.of("json", object("json", "{\"a\":  1}")),
        Arguments.of("jsonb", object("jsonb", "{\"a\": [1, null]}")),
        Arguments.of("int8[]", new Long[] {1L, null}),
        Arguments.of("text[]", new String[] {"a,\"b\"", null, "NULL"}));
  }

  /** From its sixth run a statement is named, and the results of many types are binary. */
  @ParameterizedTest
  @MethodSource("values")
  void valueSurvivesInTextAndBinary(String type, Object value) throws SQLException {
    Server.run(db, "ALTER TABLE notes ADD COLUMN v " + type);
    try (var insert = db.prepareStatement("INSERT INTO notes (v) VALUES (?), (?) RETURNING v")) {
      for (int run = 0; run < 7; run++) {
        insert.setObject(1, value);
        insert.setNull(2, Types.OTHER);
        var result = insert.executeQuery();
        assertTrue(result.next());
        Object read;
        if (value instanceof Object[]) {
          read = result.getArray(1).getArray();
        } else if (value instanceof byte[]) {
          read = result.getBytes(1);
        } else {
          read = result.getObject(1, value.getClass());
        }
        assertArrayEquals(new Object[] {value}, new Object[] {read});
        assertTrue(result.next());
        assertNull(result.getObject(1));
      }
    }
  }

  @Test
  void sessionTakesTheTimeZoneOfTheJvm() throws SQLException {
    var query = "SELECT timestamptz '2024-01-01 00:00Z'::text";
    assertEquals(List.of("2024-01-01 05:30:00+05:30"), Server.column(db, query));
    assertTrue(db.isValid(60));
    db.setClientInfo("ApplicationName", "shop");
    assertEquals("shop", db.getClientInfo("ApplicationName"));
  }

  @Test
  void batchGivesGeneratedKeys() throws SQLException {
    var sql = "INSERT INTO notes (body) VALUES (?)";
    try (var insert = db.prepareStatement(sql, Statement.RETURN_GENERATED_KEYS)) {
      for (var body : List.of("a", "b", "c")) {
        insert.setString(1, body);
        insert.addBatch();
      }
      assertArrayEquals(new int[] {1, 1, 1}, insert.executeBatch());
      var keys = Server.rows(insert.getGeneratedKeys(), "id", "body");
      assertEquals(List.of("1 a", "2 b", "3 c"), keys);
    }
  }

  @Test
  void failedBatchWritesNothing() throws SQLException {
    try (var rewriting = DriverManager.getConnection(Server.URL + "&reWriteBatchedInserts=true");
        var insert = rewriting.prepareStatement("INSERT INTO notes (body) VALUES (?)")) {
      for (var body : List.of("a", "b", "a")) {
        insert.setString(1, body);
        insert.addBatch();
      }
      assertFails("23505", insert::executeBatch);
    }
    assertEquals(List.of(), bodies());
  }

  @Test
  void fetchSizeKeepsPortalOpenAmongWrites() throws SQLException {
    Server.run(db, "INSERT INTO notes (id) SELECT generate_series(1, 25)");
    db.setAutoCommit(false);
    try (var query = db.prepareStatement("SELECT id FROM notes ORDER BY id");
        var delete = db.prepareStatement("DELETE FROM notes WHERE id = ?")) {
      query.setFetchSize(4);
      var result = query.executeQuery();
      for (int id = 1; id <= 25; id++) {
        assertTrue(result.next());
        assertEquals(id, result.getInt(1));
        delete.setInt(1, 26 - id);
        assertEquals(1, delete.executeUpdate());
      }
      assertFalse(result.next());
    }
    db.commit();
    assertEquals(List.of(), bodies());
  }

  @Test
  void savepointRecoversFromAnError() throws SQLException {
    db.setAutoCommit(false);
    Server.run(db, "INSERT INTO notes (body) VALUES ('kept')");
    final var savepoint = db.setSavepoint();
    Server.run(db, "INSERT INTO notes (body) VALUES ('lost')");
    assertFails("23505", () -> Server.run(db, "INSERT INTO notes (body) VALUES ('kept')"));
    assertFails("25P02", this::bodies);
    db.rollback(savepoint);
    db.releaseSavepoint(savepoint);
    db.commit();
    assertEquals(List.of("kept"), bodies());
  }

  @Test
  void transactionModes() throws SQLException {
    db.setTransactionIsolation(Connection.TRANSACTION_REPEATABLE_READ);
    assertEquals(Connection.TRANSACTION_REPEATABLE_READ, db.getTransactionIsolation());
    db.setAutoCommit(false);
    db.setReadOnly(true);
    assertFails("25006", () -> Server.run(db, "DELETE FROM notes"));
  }

  @Test
  void timeoutCancels() throws SQLException {
    try (var statement = db.createStatement()) {
      statement.setQueryTimeout(1);
      var endless = "SELECT count(*) FROM (SELECT generate_series(1, 100000000000)) AS numbers";
      assertFails("57014", () -> statement.execute(endless));
    }
    assertEquals(List.of(), bodies());
  }

  @Test
  void copy() throws Exception {
    var api = db.unwrap(PGConnection.class).getCopyAPI();
    assertEquals(2, api.copyIn("COPY notes (body) FROM STDIN CSV", new StringReader("a\n\"\"\n")));
    var output = new StringWriter();
    api.copyOut("COPY (SELECT * FROM notes ORDER BY id) TO STDOUT", output);
    assertEquals("1\ta\n2\t\n", output.toString());
  }
}
