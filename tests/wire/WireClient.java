// Uses a streamshard app as docs/wire-format.md describes it, with Kafka's client and Jackson alone.
// java -cp JARS WireClient.java BROKERS APP

import static java.nio.charset.StandardCharsets.UTF_8;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.time.Duration;
import java.time.Instant;
import java.util.*;
import org.apache.kafka.clients.consumer.*;
import org.apache.kafka.clients.producer.*;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.*;

public class WireClient implements AutoCloseable {
    static final ObjectMapper JSON = new ObjectMapper();
    static final Duration PATIENCE = Duration.ofSeconds(120);
    static final Duration POLL = Duration.ofMillis(50);

    final String brokers;
    final String app;
    final KafkaProducer<String, String> producer;
    final KafkaConsumer<String, byte[]> replies;
    final TopicPartition ours;

    WireClient(String brokers, String app) {
        this.brokers = brokers;
        this.app = app;
        producer = new KafkaProducer<>(
            Map.of("bootstrap.servers", brokers, "enable.idempotence", true),
            new StringSerializer(), new StringSerializer());
        replies = consumer("read_committed");
        int count = replies.partitionsFor(app + ".replies").size();
        ours = new TopicPartition(app + ".replies", new Random().nextInt(count));
        replies.assign(List.of(ours));
        replies.seekToEnd(List.of(ours));
        replies.position(ours);
    }

    /** Headers are names and values in turn. */
    void send(String type, String key, String message, String... headers) throws Exception {
        var record = new ProducerRecord<>(app + "." + type, key, message);
        for (int i = 0; i < headers.length; i += 2) {
            record.headers().add(headers[i], headers[i + 1].getBytes(UTF_8));
        }
        producer.send(record).get();
    }

    JsonNode call(String type, String key, String message, String... headers) throws Exception {
        String token = UUID.randomUUID().toString();
        var all = new ArrayList<>(List.of(headers));
        all.addAll(List.of("streamshard.reply", ours.partition() + ":" + token));
        send(type, key, message, all.toArray(new String[0]));
        for (var deadline = Instant.now().plus(PATIENCE); Instant.now().isBefore(deadline); ) {
            for (var reply : replies.poll(POLL)) {
                if (token.equals(reply.key())) return JSON.readTree(reply.value());
            }
        }
        throw new IOException("No reply to " + message);
    }

    Map<String, Object> changelog(String type) throws IOException {
        var records = readAll(app + "." + type + ".changelog");
        var schemas = new HashMap<String, byte[]>();
        for (var record : readAll(app + ".schemas")) schemas.put(record.key(), record.value());
        var table = new TreeMap<String, Object>();
        for (var record : records) {
            byte[] value = record.value();
            if (value == null) {
                table.remove(record.key());
                continue;
            }
            if (value[0] != (byte) 0xC3 || value[1] != 1) throw new IOException("Not single-object Avro");
            var schema = JSON.readTree(schemas.get("schema/" + HexFormat.of().formatHex(value, 2, 10)));
            var body = ByteBuffer.wrap(value, 10, value.length - 10);
            table.put(record.key(), avro(schema, body));
            if (body.hasRemaining()) throw new IOException("Bytes are left over");
        }
        return table;
    }

    List<Map<String, String>> deadLetters() throws IOException {
        var letters = new ArrayList<Map<String, String>>();
        for (var record : readAll(app + ".dead-letters")) {
            var letter = new TreeMap<>(Map.of("key", record.key(), "value", new String(record.value(), UTF_8)));
            for (var header : record.headers()) letter.put(header.key(), new String(header.value(), UTF_8));
            letters.add(letter);
        }
        return letters;
    }

    List<ConsumerRecord<String, byte[]>> readAll(String topic) throws IOException {
        try (var reader = consumer("read_committed"); var uncommitted = consumer("read_uncommitted")) {
            var partitions = new ArrayList<TopicPartition>();
            for (var each : reader.partitionsFor(topic)) partitions.add(new TopicPartition(topic, each.partition()));
            var ends = uncommitted.endOffsets(partitions);
            reader.assign(partitions);
            reader.seekToBeginning(partitions);
            var records = new ArrayList<ConsumerRecord<String, byte[]>>();
            var deadline = Instant.now().plus(PATIENCE);
            while (partitions.stream().anyMatch(each -> reader.position(each) < ends.get(each))) {
                if (Instant.now().isAfter(deadline)) throw new IOException("Could not read " + topic);
                reader.poll(POLL).forEach(records::add);
            }
            return records;
        }
    }

    KafkaConsumer<String, byte[]> consumer(String isolation) {
        return new KafkaConsumer<>(
            Map.of("bootstrap.servers", brokers, "isolation.level", isolation, "fetch.max.wait.ms", 50),
            new StringDeserializer(), new ByteArrayDeserializer());
    }

    /** The part of Avro's specification that this app's state needs. Kafka's jars have no Avro library. */
    static Object avro(JsonNode schema, ByteBuffer in) throws IOException {
        if (schema.isArray()) return avro(schema.get((int) number(in)), in);
        switch (schema.isObject() ? schema.get("type").asText() : schema.asText()) {
            case "null":
                return null;
            case "long":
                return number(in);
            case "string":
                byte[] text = new byte[(int) number(in)];
                in.get(text);
                return new String(text, UTF_8);
            case "record":
                var fields = new LinkedHashMap<String, Object>();
                for (var field : schema.get("fields")) fields.put(field.get("name").asText(), avro(field.get("type"), in));
                return fields;
            default:
                throw new IOException("This reader lacks " + schema);
        }
    }

    static long number(ByteBuffer in) {
        long zigzag = 0;
        for (int shift = 0; ; shift += 7) {
            byte next = in.get();
            zigzag |= (next & 0x7FL) << shift;
            if (next >= 0) return (zigzag >>> 1) ^ -(zigzag & 1);
        }
    }

    @Override
    public void close() {
        producer.close();
        replies.close();
    }

    static String op(String name) throws IOException {
        return JSON.writeValueAsString(Map.of("op", name));
    }

    static String op(String name, Map<String, Object> args) throws IOException {
        return JSON.writeValueAsString(Map.of("op", name, "args", args));
    }

    public static void main(String[] words) throws Exception {
        var seen = new LinkedHashMap<String, Object>();
        String zoe = "Zo\u00eb \u6771\u4eac";
        try (var bank = new WireClient(words[0], words[1])) {
            for (int i = 0; i < 2; i++) {
                bank.send("Account", "alice", op("deposit", Map.of("amount", "100.50")), "streamshard.id", "pay-1");
            }
            bank.send("Account", "alice", op("deposit", Map.of("amount", "1")), "streamshard.at", "2999-01-01T00:00:00Z");
            bank.send("Account", "alice", op("deposit", Map.of("amount", "five")));
            seen.put("call", bank.call("Account", "alice", op("deposit", Map.of("amount", "5")), "streamshard.id", "c"));
            seen.put("repeat", bank.call("Account", "alice", op("deposit", Map.of("amount", "5")), "streamshard.id", "c"));
            seen.put("refusal", bank.call("Account", "alice", op("withdraw", Map.of("amount", "1000"))));
            seen.put("absent", bank.call("Account", "nobody", op("$read")));

            bank.send("transfer", "t-1", op("start", Map.of("source", "alice", "target", zoe)));
            seen.put("event", bank.call("transfer", "t-1", op("$event", Map.of("name", "approved", "value", "30"))));
            seen.put("result", bank.call("transfer", "t-1", op("$result")));
            seen.put("attached", bank.call("transfer", "t-1", op("start", Map.of("source", "x", "target", "y"))));
            bank.send("transfer", "t-2", op("start", Map.of("source", "alice", "target", zoe)));
            seen.put("status", bank.call("transfer", "t-2", op("$status")));
            seen.put("cancel", bank.call("transfer", "t-2", op("$cancel")));
            seen.put("cancelled", bank.call("transfer", "t-2", op("$result")));
            seen.put("unknown", bank.call("transfer", "t-3", op("$result")));

            bank.call("Account", "closed", op("deposit", Map.of("amount", "1")));
            bank.call("Account", "closed", op("close"));
            bank.call("Account", zoe, op("note"), "streamshard.timestamp", "1700000000000", "memo", "from Java");
            seen.put("read", bank.call("Account", "alice", op("$read")));
            seen.put("changelog", bank.changelog("Account"));
            seen.put("dead letters", bank.deadLetters());
        }
        JSON.writeValue(System.out, seen);
    }
}
