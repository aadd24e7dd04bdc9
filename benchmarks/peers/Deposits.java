import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.ObjectReader;
import com.fasterxml.jackson.databind.ObjectWriter;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.ByteBuffer;
import java.time.Duration;
import java.util.Properties;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.Topology;
import org.apache.kafka.streams.processor.api.Processor;
import org.apache.kafka.streams.processor.api.ProcessorContext;
import org.apache.kafka.streams.processor.api.Record;
import org.apache.kafka.streams.state.KeyValueStore;
import org.apache.kafka.streams.state.Stores;

/**
 * The deposits on Kafka Streams, with its settings as one JSON argument. It uses the Processor API,
 * because the DSL's aggregations emit only an account's last update when the cache is on.
 */
public class Deposits implements Processor<String, byte[], String, byte[]> {
    public static class Arguments {
        public long amount;
    }

    public static class Deposit {
        public String op;
        public Arguments args;
    }

    public record Entry(String account, long balance, long count) {}

    private static final ObjectMapper JSON = new ObjectMapper();
    private static final ObjectReader DEPOSITS = JSON.readerFor(Deposit.class);
    private static final ObjectWriter ENTRIES = JSON.writerFor(Entry.class);

    private ProcessorContext<String, byte[]> context;
    private KeyValueStore<String, byte[]> accounts;

    @Override
    public void init(ProcessorContext<String, byte[]> context) {
        this.context = context;
        accounts = context.getStateStore("accounts");
    }

    @Override
    public void process(Record<String, byte[]> record) {
        try {
            Deposit deposit = DEPOSITS.readValue(record.value());
            byte[] stored = accounts.get(record.key());
            ByteBuffer state = ByteBuffer.wrap(stored == null ? new byte[16] : stored);
            long balance = state.getLong() + deposit.args.amount;
            long count = state.getLong() + 1;
            accounts.put(record.key(), ByteBuffer.allocate(16).putLong(balance).putLong(count).array());
            context.forward(record.withValue(ENTRIES.writeValueAsBytes(new Entry(record.key(), balance, count))));
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
    }

    private static Properties settings(JsonNode job) {
        int commitIntervalMs = job.get("commit_interval_ms").asInt();
        Properties settings = new Properties();
        settings.put("application.id", job.get("name").asText());
        settings.put("bootstrap.servers", job.get("brokers").asText());
        settings.put("state.dir", job.get("state_dir").asText());
        settings.put("default.key.serde", Serdes.StringSerde.class);
        settings.put("default.value.serde", Serdes.ByteArraySerde.class);
        settings.put("processing.guarantee", "exactly_once_v2");
        settings.put("num.stream.threads", 1);
        settings.put("statestore.cache.max.bytes", 128 << 20);
        settings.put("commit.interval.ms", commitIntervalMs);
        // Kafka Streams looks at its commit clock only when a poll returns.
        settings.put("poll.ms", commitIntervalMs / 10);
        settings.put("producer.linger.ms", commitIntervalMs / 10);
        settings.put("producer.batch.size", 256 << 10);
        settings.put("producer.retry.backoff.ms", job.get("producer").get("retry.backoff.ms").asInt());
        settings.put("producer.transaction.timeout.ms", 60_000);
        return settings;
    }

    public static void main(String[] arguments) throws IOException {
        JsonNode job = JSON.readTree(arguments[0]);
        var store = Stores.keyValueStoreBuilder(
                Stores.persistentKeyValueStore("accounts"), Serdes.String(), Serdes.ByteArray());
        Topology topology = new Topology()
                .addSource("deposits", job.get("source").asText())
                .addProcessor("deposit", Deposits::new, "deposits")
                .addStateStore(store.withCachingEnabled(), "deposit")
                .addSink("ledger", job.get("ledger").asText(), "deposit");
        run(topology, job);
    }

    static void run(Topology topology, JsonNode job) {
        KafkaStreams streams = new KafkaStreams(topology, settings(job));
        streams.setStateListener((state, previous) -> {
            if (state == KafkaStreams.State.ERROR) {
                Runtime.getRuntime().halt(1);
            }
        });
        Runtime.getRuntime().addShutdownHook(new Thread(() -> streams.close(Duration.ofSeconds(10))));
        streams.start();
    }
}
