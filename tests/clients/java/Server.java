import java.sql.Connection;
import java.sql.DriverManager;
import java.sql.ResultSet;
import java.sql.SQLException;
import java.util.ArrayList;
import java.util.List;
import java.util.StringJoiner;

/** The server that the environment names, and short ways to ask it things. */
final class Server {
  static final String URL =
      "jdbc:postgresql://%s:%s/%s?user=%s"
          .formatted(
              System.getenv("PGHOST"),
              System.getenv("PGPORT"),
              System.getenv("PGDATABASE"),
              System.getenv("PGUSER"));

  private Server() {}

  static Connection connect() throws SQLException {
    return DriverManager.getConnection(URL);
  }

  static void run(Connection db, String sql) throws SQLException {
    try (var statement = db.createStatement()) {
      statement.execute(sql);
    }
  }

  /** The first column of a query's rows. */
  static List<String> column(Connection db, String sql) throws SQLException {
    try (var statement = db.createStatement()) {
      var result = statement.executeQuery(sql);
      return rows(result, result.getMetaData().getColumnLabel(1));
    }
  }

  /** The named columns of each row, joined by spaces. */
  static List<String> rows(ResultSet result, String... columns) throws SQLException {
    var rows = new ArrayList<String>();
    while (result.next()) {
      var row = new StringJoiner(" ");
      for (var column : columns) {
        row.add(result.getString(column));
      }
      rows.add(row.toString());
    }
    return rows;
  }
}
