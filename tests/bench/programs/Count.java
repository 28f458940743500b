import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import java.nio.charset.StandardCharsets;
import java.util.Properties;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.common.utils.Bytes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.kstream.Consumed;
import org.apache.kafka.streams.kstream.Produced;
import org.apache.kafka.streams.processor.api.FixedKeyProcessor;
import org.apache.kafka.streams.processor.api.FixedKeyProcessorContext;
import org.apache.kafka.streams.processor.api.FixedKeyRecord;
import org.apache.kafka.streams.state.KeyValueStore;
import org.apache.kafka.streams.state.Stores;

/**
 * What `Count` in streamlet.py does, on Kafka Streams: `Count cached|uncached`.
 *
 * <p>It is a processor, because the DSL's count() drops outputs when it has a cache. Here the cache
 * spares only the store and the changelog.
 */
public class Count implements FixedKeyProcessor<Bytes, byte[], byte[]> {
    static final String STORE = "count";
    private FixedKeyProcessorContext<Bytes, byte[]> context;
    private KeyValueStore<Bytes, Long> counts;

    @Override
    public void init(FixedKeyProcessorContext<Bytes, byte[]> context) {
        this.context = context;
        counts = context.getStateStore(STORE);
    }

    @Override
    public void process(FixedKeyRecord<Bytes, byte[]> record) {
        Long before = counts.get(record.key());
        long count = before == null ? 1 : before + 1;
        counts.put(record.key(), count);
        context.forward(record.withValue(Long.toString(count).getBytes(StandardCharsets.US_ASCII)));
    }

    public static void main(String[] arguments) throws Exception {
        JsonNode job = new ObjectMapper().readTree(System.getenv("BENCH_JOB"));
        var store = Stores.keyValueStoreBuilder(
                Stores.persistentKeyValueStore(STORE), Serdes.Bytes(), Serdes.Long());
        var builder = new StreamsBuilder();
        builder.addStateStore(arguments[0].equals("cached") ? store.withCachingEnabled() : store);
        builder.stream(job.get("input").asText(), Consumed.with(Serdes.Bytes(), Serdes.ByteArray()))
                .processValues(Count::new, STORE)
                .to(job.at("/outputs/out").asText(), Produced.with(Serdes.Bytes(), Serdes.ByteArray()));

        var streams = new KafkaStreams(builder.build(), settings(job));
        streams.setUncaughtExceptionHandler(error -> {
            error.printStackTrace();
            Runtime.getRuntime().halt(1);
            return null;
        });
        Runtime.getRuntime().addShutdownHook(new Thread(streams::close));
        streams.start();
    }

    static Properties settings(JsonNode job) {
        var settings = new Properties();
        settings.put("bootstrap.servers", job.get("brokers").asText());
        settings.put("application.id", job.get("group").asText());
        settings.put("state.dir", "store");
        settings.put("processing.guarantee", "exactly_once_v2");
        settings.put("commit.interval.ms", Math.round(job.get("transaction_seconds").asDouble() * 1000));
        settings.put("num.stream.threads", Math.min(4, Runtime.getRuntime().availableProcessors()));
        settings.put("statestore.cache.max.bytes", 256L * 1024 * 1024);
        // The clients, as in Loop.java.
        settings.put("receive.buffer.bytes", -1);
        settings.put("send.buffer.bytes", -1);
        settings.put("consumer.max.poll.records", 2000);
        settings.put("producer.linger.ms", job.get("linger_ms").asInt());
        settings.put("producer.batch.size", 256 * 1024);
        return settings;
    }
}
