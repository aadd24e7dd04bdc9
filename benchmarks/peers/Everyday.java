import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.ObjectReader;
import com.fasterxml.jackson.databind.ObjectWriter;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KeyValue;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.processor.PunctuationType;
import org.apache.kafka.streams.processor.api.Processor;
import org.apache.kafka.streams.processor.api.ProcessorContext;
import org.apache.kafka.streams.processor.api.Record;
import org.apache.kafka.streams.state.KeyValueStore;
import org.apache.kafka.streams.state.StoreBuilder;
import org.apache.kafka.streams.state.Stores;

/**
 * The everyday app on Kafka Streams. A payment is parsed once, and crosses the repartition topic as
 * its amount and id in binary. Ids are in a key-value store, whose bloom filter answers for a new
 * one. Every stored value starts with the time at which it expires, and an hourly sweep deletes it.
 */
public class Everyday implements Processor<String, byte[], String, byte[]> {
    public static class Payment {
        public String id;
        public String account;
        public long amount;
        public String shop;
    }

    private static final long ID_LIFE_MS = Duration.ofDays(1).toMillis();
    private static final long ACCOUNT_LIFE_MS = Duration.ofDays(30).toMillis();
    private static final ObjectMapper JSON = new ObjectMapper();
    private static final ObjectReader PAYMENTS = JSON.readerFor(Payment.class);
    private static final ObjectWriter ENTRIES = JSON.writerFor(Deposits.Entry.class);

    private ProcessorContext<String, byte[]> context;
    private KeyValueStore<String, byte[]> accounts;
    private KeyValueStore<String, byte[]> ids;

    @Override
    public void init(ProcessorContext<String, byte[]> context) {
        this.context = context;
        accounts = context.getStateStore("accounts");
        ids = context.getStateStore("ids");
        context.schedule(Duration.ofHours(1), PunctuationType.WALL_CLOCK_TIME, nowMs -> {
            sweep(accounts, nowMs);
            sweep(ids, nowMs);
        });
    }

    @Override
    public void process(Record<String, byte[]> record) {
        byte[] payment = record.value();
        String id = record.key() + "/" + new String(payment, 8, payment.length - 8, StandardCharsets.UTF_8);
        if (ids.get(id) != null) {
            return;
        }
        long nowMs = context.currentSystemTimeMs();
        ids.put(id, ByteBuffer.allocate(8).putLong(nowMs + ID_LIFE_MS).array());
        byte[] stored = accounts.get(record.key());
        ByteBuffer state = ByteBuffer.wrap(stored == null ? new byte[24] : stored);
        long balance = state.getLong(8) + ByteBuffer.wrap(payment).getLong();
        long count = state.getLong(16) + 1;
        accounts.put(
                record.key(),
                ByteBuffer.allocate(24).putLong(nowMs + ACCOUNT_LIFE_MS).putLong(balance).putLong(count).array());
        try {
            context.forward(record.withValue(ENTRIES.writeValueAsBytes(new Deposits.Entry(record.key(), balance, count))));
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
    }

    private static void sweep(KeyValueStore<String, byte[]> store, long nowMs) {
        try (var all = store.all()) {
            all.forEachRemaining(each -> {
                if (ByteBuffer.wrap(each.value).getLong() <= nowMs) {
                    store.delete(each.key);
                }
            });
        }
    }

    private static KeyValue<String, byte[]> byAccount(String key, byte[] value) {
        try {
            Payment payment = PAYMENTS.readValue(value);
            byte[] id = payment.id.getBytes(StandardCharsets.UTF_8);
            return KeyValue.pair(
                    payment.account, ByteBuffer.allocate(8 + id.length).putLong(payment.amount).put(id).array());
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
    }

    private static StoreBuilder<?> store(String name) {
        return Stores.keyValueStoreBuilder(Stores.persistentKeyValueStore(name), Serdes.String(), Serdes.ByteArray());
    }

    public static void main(String[] arguments) throws IOException {
        JsonNode job = JSON.readTree(arguments[0]);
        StreamsBuilder builder = new StreamsBuilder();
        // An id is written once, so a cache would only delay its write.
        builder.addStateStore(store("accounts").withCachingEnabled()).addStateStore(store("ids"));
        builder.<String, byte[]>stream(job.get("source").asText())
                .map(Everyday::byAccount)
                .repartition()
                .process(Everyday::new, "accounts", "ids")
                .to(job.get("ledger").asText());
        Deposits.run(builder.build(), job);
    }
}
