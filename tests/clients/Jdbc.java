import java.math.BigDecimal;
import java.sql.Connection;
import java.sql.DatabaseMetaData;
import java.sql.Date;
import java.sql.DriverManager;
import java.sql.PreparedStatement;
import java.sql.ResultSet;
import java.sql.SQLException;
import java.sql.Statement;
import java.sql.Timestamp;
import java.time.LocalDateTime;
import java.time.OffsetDateTime;
import java.util.ArrayList;
import java.util.List;

/** PostgreSQL's JDBC driver against a server over the tests' shop. The argument names a case. It runs in Tokyo's time. */
public final class Jdbc {
  private Jdbc() {}

  public static void main(String[] arguments) throws SQLException {
    String url = "jdbc:postgresql://127.0.0.1:" + System.getenv("PGPORT") + "/tukwila";
    try (Connection connection = DriverManager.getConnection(url, System.getenv("PGUSER"), System.getenv("PGPASSWORD"))) {
      switch (arguments[0]) {
        case "queries" -> {
          fetches(connection);
          parameters(connection);
          failures(connection);
        }
        case "metadata" -> metadata(connection.getMetaData());
        default -> throw new IllegalArgumentException(arguments[0]);
      }
    }
  }

  /** After five runs the driver stops describing the statement, and asks for binary. */
  static void fetches(Connection connection) throws SQLException {
    connection.setAutoCommit(false);
    connection.setReadOnly(true);
    try (PreparedStatement statement = connection.prepareStatement("select id, total, placed from orders where id > ? order by id")) {
      statement.setFetchSize(4);
      for (int run = 0; run < 8; run++) {
        statement.setInt(1, 0);
        List<String> rows = rows(statement.executeQuery(), "id", "total", "placed");
        equal(10, rows.size());
        equal("10 12.50 2025-03-10", rows.get(9));
      }
      statement.setInt(1, 9);
      equal(List.of("10"), rows(statement.executeQuery(), "id"));
    }
    connection.commit();
    connection.setAutoCommit(true);
  }

  static void parameters(Connection connection) throws SQLException {
    Object[][] cases = {
      {"placed = ?", Date.valueOf("2025-03-03")},
      {"placed::timestamp = ?", Timestamp.valueOf("2025-03-03 00:00:00")},
      {"placed::timestamp = ?", LocalDateTime.parse("2025-03-03T00:00:00")},
      {"placed::timestamptz = ?", OffsetDateTime.parse("2025-03-03T01:00:00+10:00")},
      {"total = ?", new BigDecimal("3.75")},
      {"total = ?", 3.75},
      {"customer = ?", "it's 3"},
      {"id = 3 and ?", true},
      {"id = any(?)", connection.createArrayOf("int4", new Integer[] {3, 11})},
    };
    for (Object[] test : cases) {
      try (PreparedStatement statement = connection.prepareStatement("select id from orders where " + test[0])) {
        statement.setObject(1, test[1]);
        equal(test[0] + " [3]", test[0] + " " + rows(statement.executeQuery(), "id"));
      }
    }
    try (PreparedStatement statement = connection.prepareStatement("select total from orders where placed > ?")) {
      equal("date", statement.getParameterMetaData().getParameterTypeName(1));
      equal("numeric 2", statement.getMetaData().getColumnTypeName(1) + " " + statement.getMetaData().getScale(1));
    }
    try (Statement statement = connection.createStatement()) {
      equal(List.of("{\"a\":1} {1,2}"), rows(statement.executeQuery("select {'a': 1} as s, [1, 2] as l"), "s", "l"));
      ResultSet result = statement.executeQuery("select {'a': 1}, ['x']");
      result.next();
      equal("jsonb x", result.getMetaData().getColumnTypeName(1) + " " + ((String[]) result.getArray(2).getArray())[0]);
    }
  }

  static void failures(Connection connection) throws SQLException {
    try (Statement statement = connection.createStatement()) {
      statement.setQueryTimeout(1);
      statement.executeQuery("select count(*) from generate_series(1, 1000000000000) t(n) where n % 7 = 9");
      throw new AssertionError("it was not cancelled");
    } catch (SQLException error) {
      equal("57014", error.getSQLState());
    }
    equal(true, connection.isValid(60));
    equal(Connection.TRANSACTION_READ_COMMITTED, connection.getTransactionIsolation());
    equal("public", connection.getSchema());
  }

  static void metadata(DatabaseMetaData about) throws SQLException {
    equal(List.of("tukwila"), rows(about.getCatalogs(), "TABLE_CAT"));
    equal(List.of("information_schema", "pg_catalog", "public", "sales"), rows(about.getSchemas(), "TABLE_SCHEM"));
    equal(
        List.of("public orders TABLE", "sales orders TABLE", "sales secrets TABLE", "public big_orders VIEW"),
        rows(about.getTables(null, null, "%", new String[] {"TABLE", "VIEW"}), "TABLE_SCHEM", "TABLE_NAME", "TABLE_TYPE"));
    equal(
        List.of("id int4 0", "customer text 0", "total numeric 2", "placed date 0"),
        rows(about.getColumns(null, "public", "orders", "%"), "COLUMN_NAME", "TYPE_NAME", "DECIMAL_DIGITS"));
    for (ResultSet none :
        List.of(
            about.getPrimaryKeys(null, "public", "orders"),
            about.getImportedKeys(null, "public", "orders"),
            about.getIndexInfo(null, "public", "orders", false, true),
            about.getBestRowIdentifier(null, "public", "orders", 0, true),
            about.getProcedures(null, null, "%"),
            about.getFunctions(null, null, "%"),
            about.getUDTs(null, null, "%", null))) {
      equal(false, none.next());
    }
    equal(true, rows(about.getTablePrivileges(null, "public", "orders"), "PRIVILEGE").contains("SELECT"));
    equal(true, rows(about.getTypeInfo(), "TYPE_NAME").contains("timestamptz"));
    equal(true, about.getSQLKeywords().contains("ilike"));
    equal(63, about.getMaxTableNameLength());
  }

  static List<String> rows(ResultSet result, String... columns) throws SQLException {
    List<String> rows = new ArrayList<>();
    while (result.next()) {
      List<String> values = new ArrayList<>();
      for (String column : columns) {
        values.add(result.getString(column));
      }
      rows.add(String.join(" ", values));
    }
    return rows;
  }

  static void equal(Object expected, Object found) {
    if (!expected.equals(found)) {
      throw new AssertionError("expected " + expected + ", found " + found);
    }
  }
}
