import java.sql.DriverManager;
import java.sql.SQLException;

class Subscribe {
  public static void main(String[] args) throws SQLException {
    var env = System.getenv();
    var url =
        "jdbc:postgresql://%s:%s/%s"
            .formatted(env.get("PGHOST"), env.get("PGPORT"), env.get("PGDATABASE"));
    try (var db = DriverManager.getConnection(url, env.get("PGUSER"), env.get("PGPASSWORD"));
        var statement = db.createStatement()) {
      db.setAutoCommit(false);
      statement.execute("DECLARE changes CURSOR FOR SUBSCRIBE revenue");
      while (true) {
        var changes = statement.executeQuery("FETCH 1000 changes");
        while (changes.next()) {
          System.out.printf(
              "%d %s %d%n",
              changes.getLong("weir_diff"), changes.getString("region"), changes.getLong("total"));
        }
      }
    }
  }
}
