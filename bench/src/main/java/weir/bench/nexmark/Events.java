package weir.bench.nexmark;

import java.time.LocalDateTime;
import java.time.format.DateTimeFormatter;
import java.time.temporal.ChronoUnit;
import java.util.SplittableRandom;
import java.util.function.LongFunction;
import org.apache.kafka.clients.producer.ProducerRecord;
import weir.bench.Broker;

/**
 * Nexmark's seeded events, as JSON. They come in rounds of a person, 3 auctions and 46 bids.
 *
 * <p>An event's number gives its time and the ids that exist by then, so each topic can be filled
 * on its own. Any count spans the same 200 seconds, so up to 200,000 events have distinct times.
 */
final class Events {
  private static final int ROUND = 50;
  private static final int AUCTIONS = 3;
  private static final int BIDS = 46;
  private static final long SPAN_MS = 200_000;

  /** Midnight falls halfway, so that there are two days to group by. */
  private static final LocalDateTime START = LocalDateTime.parse("2025-06-14T23:58:20");

  private static final DateTimeFormatter TIME =
      DateTimeFormatter.ofPattern("yyyy-MM-dd HH:mm:ss.SSS");

  private static final int FIRST_ID = 1000;
  private static final int ACTIVE_PEOPLE = 1000;
  private static final int OPEN_AUCTIONS = 100;

  /** One id in so many is hot, until the next one exists. */
  private static final int HOT_EVERY = 100;

  /** An event may name one of the next few ids, before it exists. */
  private static final int LEAD = 10;

  private static final int CHANNELS = 10_000;
  private static final String[] HOT_CHANNELS = {"Google", "Facebook", "Baidu", "Apple"};
  private static final String[] STATES = {"AZ", "CA", "ID", "OR", "WA", "WY"};
  private static final String[] CITIES = {
    "Tucson", "Fresno", "Oakland", "Nampa", "Eugene", "Salem", "Spokane", "Tacoma", "Laramie"
  };
  private static final String[] GIVEN_NAMES = {
    "Ada", "Bruno", "Chen", "Dalia", "Emeka", "Freya", "Goran", "Hana", "Imran", "Jules", "Kaito"
  };
  private static final String[] SURNAMES = {
    "Abara", "Berg", "Costa", "Dubois", "Endo", "Farouk", "Garcia", "Horvat", "Iyer"
  };

  private final long rounds;
  private final String[] urls = new String[CHANNELS + HOT_CHANNELS.length];
  private SplittableRandom random = new SplittableRandom(0);

  /** About so many events: a whole number of rounds. */
  Events(int count) {
    rounds = Math.max(1, count / ROUND);
    for (int channel = 0; channel < urls.length; channel++) {
      boolean hasId = channel < CHANNELS && random.nextInt(10) > 0;
      urls[channel] =
          "https://www.auctions.example/%s/%s/%s/item.htm?query=1%s"
              .formatted(word(5), word(5), word(5), hasId ? "&channel_id=" + channel : "");
    }
  }

  long count() {
    return rounds * ROUND;
  }

  /** What its topics' names begin with. */
  String prefix() {
    return "nexmark-" + count();
  }

  void fill(Broker broker) {
    fill(broker, "person", 0, 1, this::person);
    fill(broker, "auction", 1, AUCTIONS, this::auction);
    fill(broker, "bid", 1 + AUCTIONS, BIDS, this::bid);
  }

  /** Deals the events at some places of each round to a topic's partitions in turn. */
  private void fill(Broker broker, String kind, int first, int places, LongFunction<String> event) {
    String topic = prefix() + "-" + kind;
    long records = rounds * places;
    broker.fill(
        topic,
        records,
        out -> {
          random = new SplittableRandom(1 + first);
          for (long n = 0; n < records; n++) {
            String json = event.apply(n / places * ROUND + first + n % places);
            out.accept(new ProducerRecord<>(topic, (int) (n % Broker.PARTITIONS), null, json));
          }
        });
  }

  private String person(long event) {
    String name = pick(GIVEN_NAMES) + " " + pick(SURNAMES);
    String email = word(7) + "@" + word(5) + ".example";
    String card = "%04d %04d %04d %04d".formatted(digits(), digits(), digits(), digits());
    String city = pick(CITIES);
    int size = 8 + name.length() + email.length() + card.length() + city.length() + 2;
    return "{\"id\":" + (FIRST_ID + lastPerson(event))
        + ",\"name\":\"" + name
        + "\",\"email_address\":\"" + email
        + "\",\"credit_card\":\"" + card
        + "\",\"city\":\"" + city
        + "\",\"state\":\"" + pick(STATES)
        + "\",\"date_time\":\"" + time(millis(event))
        + "\",\"extra\":\"" + padding(200 - size)
        + "\"}";
  }

  private String auction(long event) {
    String item = word(20);
    String description = word(100);
    long initialBid = price();
    // On average it lasts until OPEN_AUCTIONS more have begun.
    long meanLength = millis(OPEN_AUCTIONS * ROUND / AUCTIONS);
    long expires = millis(event) + 1 + random.nextLong(Math.max(1, 2 * meanLength));
    return "{\"id\":" + (FIRST_ID + lastAuction(event))
        + ",\"item_name\":\"" + item
        + "\",\"description\":\"" + description
        + "\",\"initial_bid\":" + initialBid
        + ",\"reserve\":" + (initialBid + price())
        + ",\"date_time\":\"" + time(millis(event))
        + "\",\"expires\":\"" + time(expires)
        + "\",\"seller\":" + somePerson(event, 0)
        + ",\"category\":" + (10 + random.nextInt(5))
        + ",\"extra\":\"" + padding(500 - 48 - item.length() - description.length())
        + "\"}";
  }

  private String bid(long event) {
    long last = lastAuction(event);
    long auction = random.nextBoolean() ? hot(last) : recent(last, OPEN_AUCTIONS);
    int channel =
        random.nextBoolean()
            ? CHANNELS + random.nextInt(HOT_CHANNELS.length)
            : random.nextInt(CHANNELS);
    String name = channel < CHANNELS ? "channel-" + channel : HOT_CHANNELS[channel - CHANNELS];
    return "{\"auction\":" + (FIRST_ID + auction)
        + ",\"bidder\":" + somePerson(event, 1)
        + ",\"price\":" + price()
        + ",\"channel\":\"" + name
        + "\",\"url\":\"" + urls[channel]
        + "\",\"date_time\":\"" + time(millis(event))
        + "\",\"extra\":\"" + padding(100 - 32)
        + "\"}";
  }

  private static long lastPerson(long event) {
    return event / ROUND;
  }

  private static long lastAuction(long event) {
    return event / ROUND * AUCTIONS + Math.min(event % ROUND, AUCTIONS) - 1;
  }

  /** Three times in four the hot person, whom the offset makes another for each role. */
  private long somePerson(long event, int offset) {
    long last = lastPerson(event);
    return FIRST_ID + (random.nextInt(4) > 0 ? hot(last) + offset : recent(last, ACTIVE_PEOPLE));
  }

  private static long hot(long last) {
    return last - last % HOT_EVERY;
  }

  private long recent(long last, int count) {
    return random.nextLong(Math.max(0, last + 1 - count), last + 1 + LEAD);
  }

  /** In cents, from a dollar to a million, with each order of magnitude as likely. */
  private long price() {
    return Math.round(100 * StrictMath.pow(10, 6 * random.nextDouble()));
  }

  private long millis(long event) {
    return event * SPAN_MS / count();
  }

  private static String time(long millis) {
    return TIME.format(START.plus(millis, ChronoUnit.MILLIS));
  }

  private int digits() {
    return random.nextInt(10_000);
  }

  private String pick(String[] choices) {
    return choices[random.nextInt(choices.length)];
  }

  private String word(int longest) {
    return letters(random.nextInt(3, longest + 1));
  }

  /** Within a fifth of that length. */
  private String padding(int length) {
    return letters(random.nextInt(length - length / 5, length + length / 5 + 1));
  }

  private String letters(int length) {
    char[] letters = new char[length];
    for (int i = 0; i < length; i++) {
      letters[i] = (char) ('a' + random.nextInt(26));
    }
    return new String(letters);
  }
}
