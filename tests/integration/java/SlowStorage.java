import java.io.*;
import java.nio.file.*;
import java.util.*;
import java.util.concurrent.ConcurrentHashMap;
import org.apache.kafka.common.Uuid;
import org.apache.kafka.server.log.remote.storage.*;

/** Tiered storage in memory, which takes as long as an object store to start reading a segment. */
public class SlowStorage implements RemoteStorageManager {
  record Segment(byte[] log, Map<IndexType, byte[]> indexes) {}

  private final Map<Uuid, Segment> segments = new ConcurrentHashMap<>();
  private long readMillis;

  public void configure(Map<String, ?> settings) {
    readMillis = Long.parseLong(settings.get("read.ms").toString());
  }

  public Optional<RemoteLogSegmentMetadata.CustomMetadata> copyLogSegmentData(
      RemoteLogSegmentMetadata about, LogSegmentData data) throws RemoteStorageException {
    byte[] epochs = new byte[data.leaderEpochIndex().remaining()];
    data.leaderEpochIndex().duplicate().get(epochs);
    var indexes = Map.of(
        IndexType.OFFSET, read(data.offsetIndex()),
        IndexType.TIMESTAMP, read(data.timeIndex()),
        IndexType.PRODUCER_SNAPSHOT, read(data.producerSnapshotIndex()),
        IndexType.LEADER_EPOCH, epochs,
        // The tests write no transactions.
        IndexType.TRANSACTION, new byte[0]);
    segments.put(id(about), new Segment(read(data.logSegment()), indexes));
    return Optional.empty();
  }

  public InputStream fetchLogSegment(RemoteLogSegmentMetadata about, int first)
      throws RemoteStorageException {
    return fetchLogSegment(about, first, about.segmentSizeInBytes() - 1);
  }

  public InputStream fetchLogSegment(RemoteLogSegmentMetadata about, int first, int last)
      throws RemoteStorageException {
    try {
      Thread.sleep(readMillis);
    } catch (InterruptedException cancelled) {
      throw new RemoteStorageException(cancelled);
    }
    return new ByteArrayInputStream(segments.get(id(about)).log(), first, last - first + 1);
  }

  public InputStream fetchIndex(RemoteLogSegmentMetadata about, IndexType type) {
    return new ByteArrayInputStream(segments.get(id(about)).indexes().get(type));
  }

  public void deleteLogSegmentData(RemoteLogSegmentMetadata about) {
    segments.remove(id(about));
  }

  public void close() {}

  private static Uuid id(RemoteLogSegmentMetadata about) {
    return about.remoteLogSegmentId().id();
  }

  private static byte[] read(Path file) throws RemoteStorageException {
    try {
      return Files.readAllBytes(file);
    } catch (IOException error) {
      throw new RemoteStorageException(error);
    }
  }
}
