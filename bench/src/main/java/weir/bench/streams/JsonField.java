package weir.bench.streams;

import com.fasterxml.jackson.core.JsonFactory;
import com.fasterxml.jackson.core.JsonParser;
import java.io.IOException;
import java.io.UncheckedIOException;

/** Reads one field of JSON objects with Jackson's streaming parser, building no other value. */
public record JsonField(String name) {
  private static final JsonFactory JSON = new JsonFactory();

  /** The field's text, or null. Reads to the object's end, so that bad JSON is noticed. */
  public String read(byte[] json) {
    try (JsonParser parser = JSON.createParser(json)) {
      String value = null;
      parser.nextToken();
      for (String field = parser.nextFieldName(); field != null; field = parser.nextFieldName()) {
        parser.nextToken();
        if (field.equals(name)) {
          value = parser.getValueAsString();
        }
        parser.skipChildren();
      }
      return value;
    } catch (IOException error) {
      throw new UncheckedIOException(error);
    }
  }
}
