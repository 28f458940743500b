import java.nio.file.*;
import java.time.Duration;
import java.util.*;
import org.apache.kafka.clients.consumer.*;
import org.apache.kafka.clients.producer.*;
import org.apache.kafka.common.*;
import org.apache.kafka.common.errors.RebalanceInProgressException;
import org.apache.kafka.common.serialization.*;

/** The Java client, for tests/support/java_client.py. Bytes are hex after an x, or "null". */
public class Peer {
  static String brokers;

  public static void main(String[] args) throws Exception {
    brokers = args[0];
    switch (args[1]) {
      case "write" -> write(Path.of(args[2]));
      case "read" -> read(List.of(args).subList(2, args.length));
      case "committed" -> committed(List.of(args).subList(2, args.length));
      default -> consume(args[2], args[3], List.of(args).subList(4, args.length));
    }
    // Closing a producer would abort a transaction that was left open on purpose.
    Runtime.getRuntime().halt(0);
  }

  static void write(Path script) throws Exception {
    KafkaProducer<byte[], byte[]> producer = null;
    for (String line : Files.readAllLines(script)) {
      String[] words = line.split(" ");
      switch (words[0]) {
        case "producer" -> producer = producer(words);
        case "init_transactions" -> producer.initTransactions();
        case "begin_transaction" -> producer.beginTransaction();
        case "commit_transaction" -> producer.commitTransaction();
        case "abort_transaction" -> producer.abortTransaction();
        case "flush" -> producer.flush();
        default -> producer.send(record(words));
      }
    }
  }

  static KafkaProducer<byte[], byte[]> producer(String[] words) {
    Map<String, Object> config = new HashMap<>(Map.of("bootstrap.servers", brokers));
    for (int i = 1; i < words.length; i += 2) config.put(words[i], words[i + 1]);
    return new KafkaProducer<>(config, new ByteArraySerializer(), new ByteArraySerializer());
  }

  static ProducerRecord<byte[], byte[]> record(String[] words) throws Exception {
    var record = new ProducerRecord<>(
        words[1], Integer.valueOf(words[2]), Long.valueOf(words[3]), bytes(words[4]), bytes(words[5]));
    for (int i = 6; i < words.length; i += 2) {
      record.headers().add(new String(bytes(words[i]), "UTF-8"), bytes(words[i + 1]));
    }
    return record;
  }

  static void read(List<String> topics) throws Exception {
    var consumer = consumer(Map.of());
    var partitions = topics.stream().map(topic -> new TopicPartition(topic, 0)).toList();
    consumer.assign(partitions);
    var ends = consumer.endOffsets(partitions);
    while (partitions.stream().anyMatch(each -> consumer.position(each) < ends.get(each))) {
      for (var record : consumer.poll(Duration.ofMillis(50))) print(record);
    }
  }

  /** The place of every record that read_committed gives, and a checksum of its key and value. */
  static void committed(List<String> topics) {
    var consumer = consumer(Map.of("isolation.level", "read_committed", "max.poll.records", 10000));
    var partitions = topics.stream()
        .flatMap(topic -> consumer.partitionsFor(topic).stream())
        .map(each -> new TopicPartition(each.topic(), each.partition()))
        .toList();
    consumer.assign(partitions);
    var ends = consumer.endOffsets(partitions);
    while (partitions.stream().anyMatch(each -> consumer.position(each) < ends.get(each))) {
      var lines = new StringBuilder();
      for (var record : consumer.poll(Duration.ofMillis(50))) {
        var crc = new java.util.zip.CRC32();
        if (record.key() != null) crc.update(record.key());
        crc.update(record.value());
        lines.append("committed ").append(record.topic()).append(' ').append(record.partition());
        lines.append(' ').append(record.offset()).append(' ').append(crc.getValue()).append('\n');
      }
      System.out.print(lines);
    }
    System.out.flush();
  }

  /** Commits after each poll, and leaves the group on SIGTERM. */
  static void consume(String group, String topic, List<String> settings) throws Exception {
    Map<String, Object> config = new HashMap<>(Map.of("group.id", group));
    for (int i = 0; i < settings.size(); i += 2) config.put(settings.get(i), settings.get(i + 1));
    var consumer = consumer(config);
    var main = Thread.currentThread();
    var stopping = new java.util.concurrent.atomic.AtomicBoolean();
    Runtime.getRuntime().addShutdownHook(new Thread(() -> {
      stopping.set(true);
      try {
        main.join();
      } catch (InterruptedException ignored) {
      }
    }));
    consumer.subscribe(List.of(topic));
    boolean uncommitted = false;
    while (!stopping.get()) {
      var records = consumer.poll(Duration.ofMillis(50));
      for (var record : records) print(record);
      uncommitted |= !records.isEmpty();
      try {
        if (uncommitted) consumer.commitSync();
        uncommitted = false;
      } catch (RebalanceInProgressException ignored) {
        // A cooperative member reads on while it rebalances. The next poll finishes that.
      }
    }
    consumer.close();
  }

  static KafkaConsumer<byte[], byte[]> consumer(Map<String, Object> more) {
    Map<String, Object> config = new HashMap<>(more);
    config.putAll(Map.of(
        "bootstrap.servers", brokers, "auto.offset.reset", "earliest", "enable.auto.commit", false));
    return new KafkaConsumer<>(config, new ByteArrayDeserializer(), new ByteArrayDeserializer());
  }

  static void print(ConsumerRecord<byte[], byte[]> record) throws Exception {
    var line = new StringJoiner(" ").add("record").add(record.topic()).add("" + record.partition());
    line.add("" + record.timestamp()).add(hex(record.key())).add(hex(record.value()));
    for (var header : record.headers()) {
      line.add(hex(header.key().getBytes("UTF-8"))).add(hex(header.value()));
    }
    System.out.println(line);
  }

  static byte[] bytes(String word) {
    return word.equals("null") ? null : HexFormat.of().parseHex(word.substring(1));
  }

  static String hex(byte[] bytes) {
    return bytes == null ? "null" : "x" + HexFormat.of().formatHex(bytes);
  }
}
