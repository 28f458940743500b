import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.time.Duration;
import java.util.List;
import java.util.Properties;
import java.util.concurrent.CountDownLatch;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.Callback;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/** A hand-written loop on Kafka's Java client. It does what job.py does, with Jackson. */
public class Loop {
    static final int LARGE_TOTAL = 900;
    static final long COMMIT_INTERVAL_NANOS = 1_000_000_000L;
    static final ObjectMapper JSON = new ObjectMapper();
    static volatile boolean stopping;

    public static void main(String[] arguments) throws Exception {
        JsonNode job = JSON.readTree(System.getenv("BENCH_JOB"));
        var finished = new CountDownLatch(1);
        Runtime.getRuntime().addShutdownHook(new Thread(() -> {
            stopping = true;
            try {
                finished.await();
            } catch (InterruptedException ignored) {
                // The process is ending anyway.
            }
        }));
        try (var consumer = consumer(job); var producer = producer(job)) {
            run(job, consumer, producer);
        } finally {
            finished.countDown();
        }
    }

    static void run(
            JsonNode job, KafkaConsumer<byte[], byte[]> consumer, KafkaProducer<byte[], byte[]> producer)
            throws Exception {
        String out = job.at("/outputs/out").asText(), large = job.at("/outputs/large").asText();
        boolean routes = job.get("work").asText().equals("route");
        boolean transforms = job.get("work").asText().equals("transform");
        boolean hasHeaders = job.get("headers").asBoolean();
        Callback haltOnError = (written, error) -> {
            if (error != null) {
                error.printStackTrace();
                Runtime.getRuntime().halt(1);
            }
        };
        consumer.subscribe(List.of(job.get("input").asText()));
        long commitAt = System.nanoTime() + COMMIT_INTERVAL_NANOS;
        while (!stopping) {
            for (var record : consumer.poll(Duration.ofMillis(100))) {
                byte[] value = transforms ? withTax(record.value()) : record.value();
                String topic = routes && isLarge(value) ? large : out;
                var headers = hasHeaders ? record.headers() : null;
                producer.send(new ProducerRecord<>(topic, null, record.key(), value, headers), haltOnError);
            }
            if (System.nanoTime() > commitAt) {
                producer.flush();
                consumer.commitAsync();
                commitAt = System.nanoTime() + COMMIT_INTERVAL_NANOS;
            }
        }
        producer.flush();
        consumer.commitSync();
    }

    static boolean isLarge(byte[] value) throws Exception {
        return JSON.readTree(value).get("total").asInt() > LARGE_TOTAL;
    }

    static byte[] withTax(byte[] value) throws Exception {
        var cart = (ObjectNode) JSON.readTree(value);
        return JSON.writeValueAsBytes(cart.put("tax", cart.get("total").asInt() / 5));
    }

    static KafkaConsumer<byte[], byte[]> consumer(JsonNode job) {
        var settings = new Properties();
        settings.put("bootstrap.servers", job.get("brokers").asText());
        settings.put("group.id", job.get("group").asText());
        settings.put("auto.offset.reset", "earliest");
        settings.put("enable.auto.commit", false);
        settings.put("max.poll.records", 2000);
        settings.put("receive.buffer.bytes", -1);
        return new KafkaConsumer<>(settings, new ByteArrayDeserializer(), new ByteArrayDeserializer());
    }

    static KafkaProducer<byte[], byte[]> producer(JsonNode job) {
        var settings = new Properties();
        settings.put("bootstrap.servers", job.get("brokers").asText());
        settings.put("acks", "all");
        settings.put("enable.idempotence", true);
        settings.put("compression.type", job.get("compression").asText());
        settings.put("linger.ms", job.get("linger_ms").asInt());
        settings.put("batch.size", 256 * 1024);
        settings.put("buffer.memory", 128L * 1024 * 1024);
        settings.put("max.request.size", 4 * 1024 * 1024);
        settings.put("send.buffer.bytes", -1);
        return new KafkaProducer<>(settings, new ByteArraySerializer(), new ByteArraySerializer());
    }
}
