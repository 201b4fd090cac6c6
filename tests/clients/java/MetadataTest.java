import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.sql.Connection;
import java.sql.DatabaseMetaData;
import java.sql.ResultSetMetaData;
import java.sql.SQLException;
import java.sql.Types;
import java.util.List;
import java.util.Set;
import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.Test;
import org.postgresql.PGResultSetMetaData;

/** What pgJDBC's metadata calls, on which JDBC tools rest, find in the catalog. */
class MetadataTest {
  private static Connection db;
  private static DatabaseMetaData metadata;

  @BeforeAll
  static void create() throws SQLException {
    db = Server.connect();
    metadata = db.getMetaData();
    Server.run(
        db,
        """
        CREATE SCHEMA shop;
        CREATE TABLE shop.items (
          id serial, region text, name varchar(20) NOT NULL UNIQUE, price numeric(8, 2) DEFAULT 0,
          tags text[], PRIMARY KEY (region, id));
        CREATE INDEX by_price ON shop.items (price, name);
        CREATE VIEW shop.cheap AS SELECT name FROM shop.items WHERE price < 10;
        CREATE MATERIALIZED VIEW shop.stock AS SELECT count(*) AS n FROM shop.items;
        COMMENT ON TABLE shop.items IS 'For sale';
        COMMENT ON COLUMN shop.items.price IS 'In euros'
        """);
  }

  @AfterAll
  static void close() throws SQLException {
    db.close();
  }

  @Test
  void server() throws SQLException {
    assertTrue(metadata.getDatabaseMajorVersion() >= 15);
    assertEquals(32, metadata.getMaxColumnsInIndex());
    assertEquals(63, metadata.getMaxTableNameLength());
    assertTrue(List.of(metadata.getSQLKeywords().split(",")).contains("ilike"));
    assertTrue(Server.rows(metadata.getCatalogs(), "TABLE_CAT").contains(db.getCatalog()));
  }

  @Test
  void schemas() throws SQLException {
    var schemas = Server.rows(metadata.getSchemas(), "TABLE_SCHEM");
    assertTrue(schemas.containsAll(List.of("information_schema", "pg_catalog", "public", "shop")));
    try (var other = Server.connect()) {
      assertEquals("public", other.getSchema());
      other.setSchema("shop");
      assertEquals("shop", other.getSchema());
      assertEquals(List.of("0"), Server.column(other, "SELECT n FROM stock"));
    }
  }

  @Test
  void tables() throws SQLException {
    var kinds = new String[] {"TABLE", "VIEW", "MATERIALIZED VIEW", "SEQUENCE"};
    assertEquals(
        List.of(
            "stock MATERIALIZED VIEW null",
            "items_id_seq SEQUENCE null",
            "items TABLE For sale",
            "cheap VIEW null"),
        Server.rows(
            metadata.getTables(null, "shop", "%", kinds), "TABLE_NAME", "TABLE_TYPE", "REMARKS"));
  }

  @Test
  void columns() throws SQLException {
    assertEquals(
        List.of(
            "id 4 serial 10 0 NO YES null",
            "region 12 text 2147483647 0 NO NO null",
            "name 12 varchar 20 0 NO NO null",
            "price 2 numeric 8 2 YES NO In euros",
            "tags 2003 _text 2147483647 0 YES NO null"),
        Server.rows(
            metadata.getColumns(null, "shop", "items", "%"),
            "COLUMN_NAME",
            "DATA_TYPE",
            "TYPE_NAME",
            "COLUMN_SIZE",
            "DECIMAL_DIGITS",
            "IS_NULLABLE",
            "IS_AUTOINCREMENT",
            "REMARKS"));
    var columns = metadata.getColumns(null, "shop", "stock", null);
    assertEquals(List.of("n int8"), Server.rows(columns, "COLUMN_NAME", "TYPE_NAME"));
  }

  @Test
  void keys() throws SQLException {
    var key = metadata.getPrimaryKeys(null, "shop", "items");
    assertEquals(
        List.of("items_pkey 1 region", "items_pkey 2 id"),
        Server.rows(key, "PK_NAME", "KEY_SEQ", "COLUMN_NAME"));
    var best = metadata.getBestRowIdentifier(null, "shop", "items", 0, false);
    assertEquals(Set.of("region", "id"), Set.copyOf(Server.rows(best, "COLUMN_NAME")));
    assertFalse(metadata.getImportedKeys(null, "shop", "items").next());
    assertFalse(metadata.getExportedKeys(null, "shop", "items").next());
  }

  @Test
  void indexes() throws SQLException {
    var indexes = metadata.getIndexInfo(null, "shop", "items", false, true);
    assertEquals(
        List.of(
            "items_name_key f name",
            "items_pkey f region",
            "items_pkey f id",
            "by_price t price",
            "by_price t name"),
        Server.rows(indexes, "INDEX_NAME", "NON_UNIQUE", "COLUMN_NAME"));
  }

  @Test
  void privileges() throws SQLException {
    var privileges = metadata.getTablePrivileges(null, "shop", "items");
    var granted = Server.rows(privileges, "GRANTEE", "PRIVILEGE");
    assertTrue(granted.contains(metadata.getUserName() + " SELECT"));
  }

  @Test
  void typesAndRoutines() throws SQLException {
    var types = Server.rows(metadata.getTypeInfo(), "TYPE_NAME", "DATA_TYPE");
    assertTrue(types.containsAll(List.of("int8 -5", "timestamptz 93", "_uuid 2003")));
    assertFalse(metadata.getUDTs(null, "shop", "%", new int[] {Types.DISTINCT}).next());
    assertFalse(metadata.getFunctions(null, "shop", "%").next());
    assertFalse(metadata.getProcedures(null, "shop", "%").next());
  }

  @Test
  void statementIsDescribedBeforeItRuns() throws SQLException {
    var sql = "SELECT id, price AS cost, id + 1 FROM shop.items WHERE name LIKE ? AND price > ?";
    try (var query = db.prepareStatement(sql)) {
      assertEquals("text", query.getParameterMetaData().getParameterTypeName(1));
      assertEquals(Types.NUMERIC, query.getParameterMetaData().getParameterType(2));
      var result = query.getMetaData();
      assertTrue(result.isAutoIncrement(1));
      assertEquals(ResultSetMetaData.columnNoNulls, result.isNullable(1));
      assertEquals(List.of(8, 2), List.of(result.getPrecision(2), result.getScale(2)));
      assertEquals("price", result.unwrap(PGResultSetMetaData.class).getBaseColumnName(2));
      assertEquals(List.of("items", ""), List.of(result.getTableName(2), result.getTableName(3)));
    }
  }
}
