package weir.bench.nexmark;

import java.io.IOException;
import java.io.InputStream;
import java.nio.charset.StandardCharsets;
import java.util.List;

/** The SQL in resources/nexmark: NAME.ENGINE.sql where the engines differ, or else NAME.sql. */
final class Sql {
  private Sql() {}

  /** The statements that declare the input. */
  static List<String> tables(String engine, Events input, String brokers) throws IOException {
    String text = read("tables", engine).replace("$input", input.prefix());
    return List.of(text.replace("$brokers", brokers).split(";\n"));
  }

  static String read(String name, String engine) throws IOException {
    try (InputStream own = open(name + "." + engine);
        InputStream shared = open(name)) {
      return new String((own != null ? own : shared).readAllBytes(), StandardCharsets.UTF_8);
    }
  }

  private static InputStream open(String name) {
    return Sql.class.getResourceAsStream("/nexmark/" + name + ".sql");
  }
}
