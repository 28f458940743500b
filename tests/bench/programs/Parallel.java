import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import io.confluent.parallelconsumer.PCRetriableException;
import io.confluent.parallelconsumer.ParallelConsumerOptions;
import io.confluent.parallelconsumer.ParallelStreamProcessor;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.locks.LockSupport;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/** What `Call` in by_record.py does, on Confluent's parallel consumer. */
public class Parallel {
    static final long CALL_NANOS = 40_000_000L;
    // Its limit is for all partitions together, and ours is 32 for each of 4.
    static final int CONCURRENCY = 4 * 32;
    static final Set<String> FAILED = ConcurrentHashMap.newKeySet();

    public static void main(String[] arguments) throws Exception {
        JsonNode job = new ObjectMapper().readTree(System.getenv("BENCH_JOB"));
        String brokers = job.get("brokers").asText(), out = job.at("/outputs/out").asText();
        Map<String, Object> reading = Map.of(
                "bootstrap.servers", brokers,
                "group.id", job.get("group").asText(),
                "auto.offset.reset", "earliest",
                "enable.auto.commit", false);
        Map<String, Object> writing =
                Map.of("bootstrap.servers", brokers, "acks", "all", "enable.idempotence", true);
        var options = ParallelConsumerOptions.<String, String>builder()
                .consumer(new KafkaConsumer<>(reading, new StringDeserializer(), new StringDeserializer()))
                .producer(new KafkaProducer<>(writing, new StringSerializer(), new StringSerializer()))
                .ordering(ParallelConsumerOptions.ProcessingOrder.KEY)
                .maxConcurrency(CONCURRENCY)
                .retryDelayProvider(context -> Duration.ofMillis(50))
                .build();
        var processor = ParallelStreamProcessor.createEosStreamProcessor(options);
        Runtime.getRuntime().addShutdownHook(new Thread(processor::closeDrainFirst));
        processor.subscribe(List.of(job.get("input").asText()));
        processor.pollAndProduce(context -> {
            call(context.value());
            return new ProducerRecord<>(out, context.key(), context.value());
        });
    }

    static void call(String value) {
        long began = System.currentTimeMillis(), until = System.nanoTime() + CALL_NANOS;
        for (long left = CALL_NANOS; left > 0; left = until - System.nanoTime()) {
            LockSupport.parkNanos(left);
        }
        boolean fails = value.endsWith("fails") && FAILED.add(value);
        System.out.println("call " + value.split(" ")[0] + " " + began / 1000.0 + " "
                + System.currentTimeMillis() / 1000.0 + (fails ? " failed" : " succeeded"));
        if (fails) {
            throw new PCRetriableException("the service is unavailable");
        }
    }
}
