import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.ObjectReader;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.ByteBuffer;
import java.time.Duration;
import java.time.Instant;
import org.apache.kafka.common.serialization.Serde;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KeyValue;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.kstream.Consumed;
import org.apache.kafka.streams.kstream.Grouped;
import org.apache.kafka.streams.kstream.Materialized;
import org.apache.kafka.streams.kstream.Suppressed;
import org.apache.kafka.streams.kstream.TimeWindows;
import org.apache.kafka.streams.kstream.Windowed;

/**
 * A count and a sum for each account and minute on Kafka Streams, with final results only. A payment
 * is parsed once, and crosses the repartition topic as its amount. The window store is cached.
 */
public class Windows {
    public static class Payment {
        public String id;
        public String account;
        public long amount;
        public String at;
    }

    public record Row(String account, long start, long count, long total) {}

    private static final ObjectMapper JSON = new ObjectMapper();
    private static final ObjectReader PAYMENTS = JSON.readerFor(Payment.class);

    private static Payment parse(String topic, byte[] value) {
        try {
            return PAYMENTS.readValue(value);
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
    }

    private static byte[] add(String account, Long amount, byte[] sums) {
        ByteBuffer old = ByteBuffer.wrap(sums);
        return ByteBuffer.allocate(16).putLong(old.getLong() + 1).putLong(old.getLong() + amount).array();
    }

    private static KeyValue<String, byte[]> row(Windowed<String> key, byte[] sums) {
        ByteBuffer found = ByteBuffer.wrap(sums);
        try {
            Row row = new Row(key.key(), key.window().start(), found.getLong(), found.getLong());
            return KeyValue.pair(key.key(), JSON.writeValueAsBytes(row));
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
    }

    public static void main(String[] arguments) throws IOException {
        JsonNode job = JSON.readTree(arguments[0]);
        Duration grace = Duration.ofMinutes(job.get("lateness_minutes").asInt());
        Serde<Payment> payments = Serdes.serdeFrom((topic, payment) -> null, Windows::parse);
        Consumed<String, Payment> consumed = Consumed.with(Serdes.String(), payments)
                .withTimestampExtractor((record, latest) -> Instant.parse(((Payment) record.value()).at).toEpochMilli());
        StreamsBuilder builder = new StreamsBuilder();
        builder.stream(job.get("source").asText(), consumed)
                .map((id, payment) -> KeyValue.pair(payment.account, payment.amount))
                .groupByKey(Grouped.with(Serdes.String(), Serdes.Long()))
                .windowedBy(TimeWindows.ofSizeAndGrace(Duration.ofMinutes(1), grace))
                .aggregate(() -> new byte[16], Windows::add, Materialized.with(Serdes.String(), Serdes.ByteArray()))
                .suppress(Suppressed.untilWindowCloses(Suppressed.BufferConfig.unbounded()))
                .toStream()
                .map(Windows::row)
                .to(job.get("ledger").asText());
        Deposits.run(builder.build(), job);
    }
}
