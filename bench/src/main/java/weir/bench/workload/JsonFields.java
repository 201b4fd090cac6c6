package weir.bench.workload;

import com.fasterxml.jackson.core.JsonFactory;
import com.fasterxml.jackson.core.JsonParser;
import java.io.IOException;
import java.io.UncheckedIOException;

/** Reads some fields of JSON objects with Jackson's streaming parser, building no other value. */
public final class JsonFields {
  private static final JsonFactory JSON = new JsonFactory();

  private final String[] names;

  /** Takes literals: the parser interns the names that it meets, so identity compares them. */
  public JsonFields(String... names) {
    this.names = names;
  }

  /** Each field's text, or null. Reads to the object's end, so that bad JSON is noticed. */
  public String[] read(byte[] json) {
    try (JsonParser parser = JSON.createParser(json)) {
      String[] values = new String[names.length];
      parser.nextToken();
      for (String field = parser.nextFieldName(); field != null; field = parser.nextFieldName()) {
        parser.nextToken();
        for (int i = 0; i < names.length; i++) {
          if (field == names[i]) {
            values[i] = parser.getValueAsString();
          }
        }
        parser.skipChildren();
      }
      return values;
    } catch (IOException error) {
      throw new UncheckedIOException(error);
    }
  }
}
