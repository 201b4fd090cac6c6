package weir.bench.pull;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.sql.Connection;
import java.sql.DriverManager;
import java.sql.SQLException;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.List;
import java.util.stream.Stream;
import weir.bench.Child;
import weir.bench.Scratch;

/** A PostgreSQL server on loopback, with a role and a database named as Weir's are. */
final class Postgres implements AutoCloseable {
  final int port = Child.freePort();

  // Not under the scratch folder, which the user postgres may be unable to reach.
  private final Path folder = Files.createTempDirectory("weir-bench-postgres");
  private final List<String> asUser = new ArrayList<>();
  private final Child server;

  Postgres(int memoryMib) throws Exception {
    // PostgreSQL refuses to run as root.
    if (System.getProperty("user.name").equals("root")) {
      asUser.addAll(
          List.of("setpriv", "--reuid=postgres", "--regid=postgres", "--init-groups", "--"));
      Files.setOwner(
          folder,
          folder.getFileSystem().getUserPrincipalLookupService().lookupPrincipalByName("postgres"));
    }
    try (Child initdb = start("initdb", "-D data -U weir -A trust -E UTF8 --locale=C -N")) {
      initdb.finish();
    }
    String options = "-D data -p %d -h 127.0.0.1 --unix_socket_directories= --shared_buffers=%dMB";
    server = start("postgres", options.formatted(port, memoryMib / 4));
    try (Connection first = server.await(() -> connect("postgres"))) {
      first.createStatement().execute("CREATE DATABASE weir");
    }
  }

  /** Debian keeps the server's programs off the path. */
  static String program(String name) throws IOException {
    Path versions = Path.of("/usr/lib/postgresql");
    try (Stream<Path> all = Files.exists(versions) ? Files.list(versions) : Stream.empty()) {
      return all.map(version -> version.resolve("bin").resolve(name))
          .filter(Files::exists)
          .max(Comparator.naturalOrder())
          .map(Path::toString)
          .orElse(name);
    }
  }

  private Child start(String name, String arguments) throws IOException {
    List<String> command = new ArrayList<>(asUser);
    command.add(program(name));
    command.addAll(List.of(arguments.split(" ")));
    return new Child(name, command, folder);
  }

  Connection connect(String database) throws SQLException {
    return DriverManager.getConnection(
        "jdbc:postgresql://127.0.0.1:%d/%s?user=weir".formatted(port, database));
  }

  @Override
  public void close() throws IOException {
    server.close();
    Scratch.delete(folder);
  }
}
