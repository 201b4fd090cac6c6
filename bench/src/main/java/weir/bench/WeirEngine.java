package weir.bench;

import java.io.IOException;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.nio.file.Path;
import java.sql.Connection;
import java.sql.DriverManager;
import java.sql.ResultSet;
import java.sql.SQLException;
import java.sql.Statement;
import java.time.Instant;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import weir.bench.workload.Workload;

/** A Weir server with its default settings, driven over the PostgreSQL protocol. */
record WeirEngine(Options options) implements Engine {
  static final String NAME = "weir";

  @Override
  public String name() {
    return NAME;
  }

  @Override
  public Run run(Workload workload, String id, Path folder) throws Exception {
    List<String> command = new ArrayList<>(List.of(options.weir.toString(), "serve"));
    command.addAll(List.of("--brokers", options.brokers, "--cluster", id));
    command.addAll(List.of("--data-dir", folder.resolve("data").toString()));
    String address;
    try (ServerSocket sql = freePort();
        ServerSocket http = freePort()) {
      address = "127.0.0.1:" + sql.getLocalPort();
      command.addAll(List.of("--listen", address, "--http", "127.0.0.1:" + http.getLocalPort()));
    }
    command.addAll(options.weirArguments);

    try (Child server = new Child(NAME, command, folder)) {
      try (Connection connection = connect(server, address);
          Statement statement = connection.createStatement()) {
        return measure(workload.sql(), statement, server);
      } catch (SQLException error) {
        throw server.failure("weir: " + error.getMessage());
      }
    }
  }

  private static Run measure(Workload.Sql sql, Statement statement, Child server)
      throws SQLException, IOException {
    for (String source : sql.sources()) {
      statement.execute(source);
    }
    long start = System.nanoTime();
    statement.execute(sql.view());
    double seconds = (System.nanoTime() - start) / 1e9;
    long peakRssMib = Memory.peakRssMib(server.pid());
    return new Run(seconds, peakRssMib, answer(statement, sql.answer()));
  }

  private static Map<String, String> answer(Statement statement, String query) throws SQLException {
    Map<String, String> answer = new HashMap<>();
    try (ResultSet rows = statement.executeQuery(query)) {
      while (rows.next()) {
        if (answer.put(rows.getString(1), rows.getString(2)) != null) {
          throw new Failure("weir has two rows for " + rows.getString(1));
        }
      }
    }
    return answer;
  }

  private static Connection connect(Child server, String address)
      throws SQLException, InterruptedException {
    String url =
        "jdbc:postgresql://%s/weir?user=weir&preferQueryMode=simple&socketTimeout=3600"
            .formatted(address);
    Instant deadline = Instant.now().plusSeconds(120);
    while (true) {
      try {
        return DriverManager.getConnection(url);
      } catch (SQLException error) {
        if (!server.alive() || Instant.now().isAfter(deadline)) {
          throw error;
        }
        Thread.sleep(50);
      }
    }
  }

  private static ServerSocket freePort() throws IOException {
    return new ServerSocket(0, 1, InetAddress.getByName("127.0.0.1"));
  }
}
