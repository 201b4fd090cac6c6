package weir.bench.flink;

import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collections;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import org.apache.flink.api.connector.sink2.Sink;
import org.apache.flink.api.connector.sink2.SinkWriter;
import org.apache.flink.api.connector.sink2.WriterInitContext;
import org.apache.flink.types.Row;
import org.apache.flink.types.RowKind;

/** A sink that sums a changelog into the rows that it leaves. One job may use it at a time. */
final class Fold implements Sink<Row>, SinkWriter<Row> {
  private static final long serialVersionUID = 1;

  /** Static, because each task writes to its own copy of the sink. */
  private static final Map<List<String>, Integer> COPIES = new ConcurrentHashMap<>();

  /** Removes and returns the rows so far, with their values as text. */
  static List<List<String>> take() {
    List<List<String>> rows = new ArrayList<>();
    COPIES.forEach((row, copies) -> rows.addAll(Collections.nCopies(copies, row)));
    COPIES.clear();
    return rows;
  }

  @Override
  public SinkWriter<Row> createWriter(WriterInitContext context) {
    return this;
  }

  @Override
  public void write(Row row, Context context) {
    String[] values = new String[row.getArity()];
    Arrays.setAll(values, column -> String.valueOf(row.getField(column)));
    int weight = row.getKind() == RowKind.INSERT || row.getKind() == RowKind.UPDATE_AFTER ? 1 : -1;
    COPIES.merge(List.of(values), weight, (a, b) -> a + b == 0 ? null : a + b);
  }

  @Override
  public void flush(boolean endOfInput) {}

  @Override
  public void close() {}
}
