import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertNull;
import static org.junit.jupiter.api.Assertions.assertThrows;

import jakarta.persistence.Column;
import jakarta.persistence.ConstraintMode;
import jakarta.persistence.Entity;
import jakarta.persistence.ForeignKey;
import jakarta.persistence.GeneratedValue;
import jakarta.persistence.GenerationType;
import jakarta.persistence.Id;
import jakarta.persistence.JoinColumn;
import jakarta.persistence.ManyToOne;
import jakarta.persistence.OptimisticLockException;
import jakarta.persistence.Table;
import jakarta.persistence.Version;
import java.math.BigDecimal;
import java.time.Instant;
import java.time.LocalDate;
import java.util.List;
import java.util.UUID;
import org.hibernate.SessionFactory;
import org.hibernate.cfg.Configuration;
import org.hibernate.exception.ConstraintViolationException;
import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;

/** Hibernate's schema tools, entities and HQL. */
class HibernateTest {
  @Entity(name = "Item")
  @Table(name = "items")
  static class Item {
    @Id
    @GeneratedValue(strategy = GenerationType.IDENTITY)
    Long id;

    @Column(length = 20, nullable = false, unique = true)
    String name;

    @Column(precision = 8, scale = 2)
    BigDecimal price;

    @Version int version;
    Instant added;
    LocalDate expires;
    UUID token;
    byte[] photo;
    String[] tags;
  }

  /** Its ids come from a sequence, fifty at a time. */
  @Entity(name = "Sale")
  @Table(name = "sales")
  static class Sale {
    @Id @GeneratedValue Long id;

    @ManyToOne
    @JoinColumn(foreignKey = @ForeignKey(ConstraintMode.NO_CONSTRAINT))
    Item item;

    int units;
  }

  /** A later version of the sale, with one more column. */
  @Entity(name = "NotedSale")
  @Table(name = "sales")
  static class NotedSale {
    @Id Long id;
    int units;
    String note;
  }

  private static SessionFactory factory;

  private static SessionFactory open(String schemaAction, Class<?>... entities) {
    var configuration =
        new Configuration()
            .setProperty("hibernate.connection.url", Server.URL)
            .setProperty("hibernate.hbm2ddl.auto", schemaAction)
            .setProperty("hibernate.hbm2ddl.halt_on_error", "true")
            .setProperty("hibernate.jdbc.batch_size", "20");
    List.of(entities).forEach(configuration::addAnnotatedClass);
    return configuration.buildSessionFactory();
  }

  private static Item item(String name, String price) {
    var item = new Item();
    item.name = name;
    item.price = new BigDecimal(price);
    return item;
  }

  private static Item find(Item item) {
    return factory.fromTransaction(session -> session.find(Item.class, item.id));
  }

  @BeforeAll
  static void create() {
    factory = open("create", Item.class, Sale.class);
  }

  @AfterAll
  static void close() {
    factory.close();
  }

  @BeforeEach
  void empty() {
    factory.getSchemaManager().truncateMappedObjects();
  }

  @Test
  void schemaIsValidatedAndUpdated() {
    factory.getSchemaManager().validateMappedObjects();
    try (var later = open("update", NotedSale.class)) {
      later.getSchemaManager().validateMappedObjects();
      var sale = new NotedSale();
      sale.id = -1L;
      sale.note = "gift";
      later.inTransaction(session -> session.persist(sale));
      assertEquals("gift", later.fromSession(session -> session.find(NotedSale.class, -1L)).note);
    }
  }

  @Test
  void entityRoundTrip() {
    var item = item("猫", "9.99");
    item.added = Instant.parse("2024-02-29T12:00:00.000001Z");
    item.expires = LocalDate.of(2030, 1, 1);
    item.token = new UUID(1, 2);
    item.photo = new byte[] {0, -1};
    item.tags = new String[] {"a", "b,c"};
    factory.inTransaction(session -> session.persist(item));
    var read = find(item);
    assertArrayEquals(
        new Object[] {"猫", item.price, item.added, item.expires, item.token, item.photo, item.tags},
        new Object[] {
          read.name, read.price, read.added, read.expires, read.token, read.photo, read.tags
        });
    factory.inTransaction(session -> session.remove(session.find(Item.class, item.id)));
    assertNull(find(item));
  }

  @Test
  void staleVersionIsRefused() {
    var item = item("pin", "1");
    factory.inTransaction(session -> session.persist(item));
    factory.inTransaction(session -> session.find(Item.class, item.id).name = "nail");
    assertEquals(1, find(item).version);
    assertThrows(
        OptimisticLockException.class, () -> factory.inTransaction(session -> session.merge(item)));
  }

  @Test
  void violationNamesItsConstraintAndRollsBack() {
    var first = item("pin", "1");
    var violation =
        assertThrows(
            ConstraintViolationException.class,
            () ->
                factory.inTransaction(
                    session -> List.of(first, item("pin", "2")).forEach(session::persist)));
    assertEquals("items_name_key", violation.getConstraintName());
    assertNull(find(first));
  }

  @Test
  void batchesAndQueries() {
    var items = List.of(item("pin", "1.50"), item("nail", "2"));
    factory.inTransaction(
        session -> {
          items.forEach(session::persist);
          for (int units = 0; units < 120; units++) {
            var sale = new Sale();
            sale.item = items.get(units % 2);
            sale.units = units;
            session.persist(sale);
          }
        });
    factory.inTransaction(
        session -> {
          var totals = "select sum(units * item.price) from Sale group by item.name order by 1";
          assertEquals(
              List.of(new BigDecimal("5310.00"), new BigDecimal("7200.00")),
              session.createSelectionQuery(totals, BigDecimal.class).list());
          var page =
              session
                  .createSelectionQuery(
                      "from Sale s join fetch s.item i where i.name ilike :name order by s.units",
                      Sale.class)
                  .setParameter("name", "N%")
                  .setFirstResult(2)
                  .setMaxResults(2);
          assertEquals(List.of(5, 7), page.stream().map(sale -> sale.units).toList());
          var delete = session.createMutationQuery("delete Sale where units in :units");
          assertEquals(2, delete.setParameterList("units", List.of(1, 2, 500)).executeUpdate());
        });
  }
}
