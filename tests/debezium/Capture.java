import io.debezium.embedded.Connect;
import io.debezium.engine.DebeziumEngine;
import io.debezium.engine.format.ChangeEventFormat;
import java.io.OutputStream;
import java.io.PrintStream;
import java.nio.charset.StandardCharsets;
import java.util.List;
import java.util.Map;
import java.util.Properties;
import org.apache.kafka.connect.data.Schema;
import org.apache.kafka.connect.json.JsonConverter;
import org.apache.kafka.connect.source.SourceRecord;

/**
 * Prints a PostgreSQL database's change feed as Kafka Connect would produce it, until standard
 * input ends.
 *
 * <p>A line has five fields, with tabs between them: the topic, the key and the value without the
 * schema wrapper, and the two with it. A null is an empty field.
 */
public final class Capture {
  private static final PrintStream OUT = new PrintStream(System.out, true, StandardCharsets.UTF_8);
  private static final List<JsonConverter> CONVERTERS = List.of(converter(false), converter(true));

  private Capture() {}

  /** Takes the connector's settings, each as NAME=VALUE. */
  public static void main(String[] arguments) throws Exception {
    Properties settings = new Properties();
    settings.setProperty("name", "capture");
    settings.setProperty("connector.class", "io.debezium.connector.postgresql.PostgresConnector");
    settings.setProperty("plugin.name", "pgoutput");
    settings.setProperty(
        "offset.storage", "org.apache.kafka.connect.storage.MemoryOffsetBackingStore");
    settings.setProperty("poll.interval.ms", "20");
    for (String argument : arguments) {
      String[] setting = argument.split("=", 2);
      settings.setProperty(setting[0], setting[1]);
    }
    var engine =
        DebeziumEngine.create(ChangeEventFormat.of(Connect.class))
            .using(settings)
            .notifying(event -> print(event.record()))
            .using((success, message, error) -> fail(message, error))
            .build();
    new Thread(engine).start();
    System.in.transferTo(OutputStream.nullOutputStream());
    System.exit(0);
  }

  private static JsonConverter converter(boolean wrapped) {
    JsonConverter converter = new JsonConverter();
    converter.configure(
        Map.of("schemas.enable", wrapped, "replace.null.with.default", false), false);
    return converter;
  }

  private static void print(SourceRecord record) {
    StringBuilder line = new StringBuilder(record.topic());
    for (JsonConverter converter : CONVERTERS) {
      line.append('\t').append(json(converter, record.keySchema(), record.key()));
      line.append('\t').append(json(converter, record.valueSchema(), record.value()));
    }
    OUT.println(line);
  }

  private static String json(JsonConverter converter, Schema schema, Object value) {
    byte[] bytes = converter.fromConnectData("", schema, value);
    return bytes == null ? "" : new String(bytes, StandardCharsets.UTF_8);
  }

  private static void fail(String message, Throwable error) {
    System.err.println(message + ": " + error);
    System.exit(1);
  }
}
