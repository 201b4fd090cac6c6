package weir.bench.nexmark;

import java.math.BigDecimal;
import java.sql.Connection;
import java.sql.ResultSet;
import java.sql.SQLException;
import java.sql.Statement;
import java.time.LocalDateTime;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.regex.Pattern;
import weir.bench.Failure;

/** Compares the two engines' results as multisets, however each spells a number or a time. */
final class Answers {
  private static final Pattern DECIMAL = Pattern.compile("\\d+\\.\\d+");
  private static final Pattern TIMESTAMP = Pattern.compile("\\d{4}-\\d\\d-\\d\\d \\d\\d:[\\d:.]+");

  private Answers() {}

  static List<List<String>> read(Connection weir, String query) throws SQLException {
    List<List<String>> rows = new ArrayList<>();
    try (Statement statement = weir.createStatement();
        ResultSet result = statement.executeQuery(query)) {
      int columns = result.getMetaData().getColumnCount();
      while (result.next()) {
        List<String> row = new ArrayList<>();
        for (int column = 1; column <= columns; column++) {
          row.add(String.valueOf(result.getString(column)));
        }
        rows.add(row);
      }
    }
    return rows;
  }

  /** Fails unless they are equal, and not empty: that would prove nothing. */
  static void compare(String name, List<List<String>> weir, List<List<String>> flink) {
    Map<List<String>, Integer> excess = new HashMap<>();
    weir.forEach(row -> excess.merge(canonical(row), 1, Integer::sum));
    flink.forEach(row -> excess.merge(canonical(row), -1, Integer::sum));
    List<String> differences =
        excess.entrySet().stream()
            .filter(entry -> entry.getValue() != 0)
            .map(entry -> "%+d %s".formatted(entry.getValue(), entry.getKey()))
            .limit(10)
            .toList();
    if (!differences.isEmpty()) {
      throw new Failure(
          "%s: weir's %d rows differ from flink's %d. Copies too many in weir:%n%s"
              .formatted(name, weir.size(), flink.size(), String.join("\n", differences)));
    }
    if (weir.isEmpty()) {
      throw new Failure(name + " has no rows to compare");
    }
    System.out.printf("  %s: all %,d rows agree%n", name, weir.size());
  }

  private static List<String> canonical(List<String> row) {
    return row.stream().map(Answers::canonical).toList();
  }

  private static String canonical(String value) {
    if (DECIMAL.matcher(value).matches()) {
      return new BigDecimal(value).stripTrailingZeros().toPlainString();
    }
    if (TIMESTAMP.matcher(value).matches()) {
      return LocalDateTime.parse(value.replace(' ', 'T')).toString();
    }
    return value;
  }
}
