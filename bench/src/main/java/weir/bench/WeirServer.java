package weir.bench;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.sql.Connection;
import java.sql.DriverManager;
import java.sql.ResultSet;
import java.sql.SQLException;
import java.sql.Statement;
import java.util.ArrayList;
import java.util.List;

/** A Weir server that starts on an empty disk, and one session on it. */
public final class WeirServer implements AutoCloseable {
  public final int port = Child.freePort();
  public final Child process;

  private final Path data;
  private final Connection session;

  WeirServer(Options options, Scratch scratch, List<String> arguments) throws Exception {
    data = Files.createTempDirectory(scratch.folder(), "data");
    List<String> command = new ArrayList<>(List.of(options.weir.toString(), "serve"));
    command.addAll(List.of("--brokers", options.brokers, "--cluster", scratch.id()));
    command.addAll(List.of("--data-dir", data.toString(), "--listen", "127.0.0.1:" + port));
    command.addAll(List.of("--http", "127.0.0.1:" + Child.freePort()));
    command.addAll(List.of("--memory", options.memoryMib + "MiB"));
    override(command, options.weirArguments);
    override(command, arguments);
    process = new Child("weir-" + port, command, scratch.folder());
    session = process.await(this::connect);
  }

  /** The server refuses a flag that is given twice. */
  private static void override(List<String> command, List<String> arguments) {
    for (String argument : arguments) {
      String flag = argument.split("=")[0];
      int at = command.indexOf(flag);
      if (flag.startsWith("--") && at >= 0) {
        command.subList(at, at + 2).clear();
      }
      command.removeIf(earlier -> earlier.startsWith(flag + "="));
    }
    command.addAll(arguments);
  }

  /** Opens another session. */
  public Connection connect() throws SQLException {
    return DriverManager.getConnection(
        "jdbc:postgresql://127.0.0.1:%d/weir?user=weir&preferQueryMode=simple&socketTimeout=3600"
            .formatted(port));
  }

  /** Runs statements, and returns the seconds that they took. */
  public double execute(String... statements) throws IOException {
    long start = System.nanoTime();
    for (String sql : statements) {
      try (Statement statement = session.createStatement()) {
        statement.setEscapeProcessing(false);
        statement.execute(sql);
      } catch (SQLException error) {
        throw process.failure("weir: " + error.getMessage() + "\nin " + sql);
      }
    }
    return (System.nanoTime() - start) / 1e9;
  }

  /** The first value of a query's first row, or null. */
  public String value(String sql) throws IOException {
    try (Statement statement = session.createStatement();
        ResultSet rows = statement.executeQuery(sql)) {
      return rows.next() ? rows.getString(1) : null;
    } catch (SQLException error) {
      throw process.failure("weir: " + error.getMessage() + "\nin " + sql);
    }
  }

  /** Fails unless that is the query's value. */
  public void expect(String sql, Object right) throws IOException {
    String got = value(sql);
    if (!right.toString().equals(got)) {
      throw new Failure("weir gives %s, not %s, for %s".formatted(got, right, sql));
    }
  }

  @Override
  public void close() throws IOException, SQLException {
    try (process) {
      session.close();
    }
    Scratch.delete(data);
  }
}
