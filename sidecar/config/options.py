"""The sidecar's own settings. These tables drive parsing, `--help`, `--check` and the manual."""

from collections.abc import Iterable
from dataclasses import dataclass

from sidecar.config import kinds
from sidecar.config.kinds import Kind
from sidecar.config.variables import Side, spelling

DEFAULT_CONFIG_DIR = "/etc/flow/config"


@dataclass(frozen=True, slots=True)
class Option:
    name: str
    kind: Kind
    meaning: str
    # In words, where the field's own default does not tell the whole story.
    default: str = ""
    # The field that it sets, when that is not its name.
    sets: str = ""
    # Set when it applies to inlets alone, or to outlets alone.
    side: Side | None = None
    aliases: tuple[str, ...] = ()
    # Why any other value is refused.
    reason: str = ""

    @property
    def field(self) -> str:
        return self.sets or spelling(self.name).lower()


def by_spelling(options: Iterable[Option]) -> dict[str, Option]:
    return {spelling(name): each for each in options for name in (each.name, *each.aliases)}


_ID = "`<pipeline>.<streamlet>.<port>`"
_LARGE_SIZE = kinds.size(1024, most=1024**4)

# fmt: off
SETTINGS = (
    Option("pipeline", kinds.NAME, "The pipeline's name.", "required"),
    Option("streamlet", kinds.NAME, "The streamlet's name within the pipeline.", "required"),
    Option("descriptor", kinds.PATH,
           "The deployed descriptor. Without one, the streamlet's own answer is validated and "
           "checked against the ports.", "none", sets="descriptor_path"),
    Option("config-dir", kinds.PATH,
           "Where `descriptor.json` and `streamlet.conf` are read from, if present.",
           f"`{DEFAULT_CONFIG_DIR}`"),
    Option("contract-formats", kinds.FORMATS, "The port formats accepted."),
    Option("process-address", kinds.PROCESS_ADDRESS,
           "Where the streamlet listens: `host:port` or `unix:PATH`."),
    Option("process-port", kinds.PORT,
           "Where the SDK listens. The sidecar follows it unless `FLOW_PROCESS_ADDRESS` is set.",
           "`9010`"),
    Option("protocol", kinds.choice("auto", "ankka", "packed"),
           "`ankka` or `packed` insists on that protocol. `auto` prefers the packed one."),
    Option("discovery-timeout", kinds.DURATION, "The deadline of one discovery call."),
    Option("reconnect-max-backoff", kinds.DURATION,
           "The longest backoff before a retry or a reconnect. Backoff starts at 500ms."),
    Option("stall-warning-after", kinds.DURATION, "A stall that lasts this long gets one warning."),
    Option("shutdown-timeout", kinds.DURATION,
           "The process has exited this long after SIGTERM. Batches in flight get 80% of it, the "
           "drain time, here and in a rebalance."),
    Option("batch-timeout", kinds.DURATION_OR_OFF,
           "A batch unanswered for this long marks the streamlet as hung, and `/streamletz` "
           "fails so that it is restarted."),
    Option("narrow-after", kinds.or_auto(kinds.or_off(kinds.COUNT)),
           "After this many failures, split the batch to find the record at fault. `auto` is 3, "
           "unless the failure names a record."),
    Option("on-data-loss", kinds.choice("stall", "continue"),
           "`stall` or `continue`, when unread records were deleted, a log was truncated, or a "
           "changelog was lost."),
    Option("guarantee", kinds.GUARANTEE,
           "`at-least-once`, or `exactly-once`, which commits emits and offsets in one "
           "transaction. State and timers always use it. See "
           "[Exactly-once](exactly-once.md)."),
    Option("transactional-id-prefix", kinds.KAFKA_NAME,
           "For exactly-once: the prefix of each sidecar's `transactional.id`.",
           "`<pipeline>.<streamlet>.`"),
    Option("transaction-timeout", kinds.DURATION,
           "For exactly-once: a transaction that stays open this long is aborted."),
    Option("changelog-topic", kinds.KAFKA_NAME,
           "The compacted topic that holds a streamlet's [state and timers](state.md).",
           "`<pipeline>.<streamlet>.changelog`"),
    Option("store-dir", kinds.PATH,
           "Where the changelog and the tables are cached. If it outlasts a restart, only what "
           "is new is read.", "`store` in `FLOW_STATE_DIR`"),
    Option("record-max-bytes", kinds.size(1, most=2047 * 1024**2),
           "The largest input record. A larger one stalls its partition.",
           "the message size less 1 KiB"),
    Option("message-max-bytes", kinds.size(2048),
           "The largest gRPC message. The streamlet's server must accept this much."),
    Option("emits-max-bytes", _LARGE_SIZE, "The most that one batch may emit."),
    Option("buffer-max-bytes", _LARGE_SIZE,
           "Memory for all records held: fetched, decompressed, emitted and unconfirmed."),
    Option("decompress-max-bytes", _LARGE_SIZE, "What one Kafka batch may decompress to.",
           "the buffer's size"),
    Option("metrics-host", kinds.HOST,
           "Where `/metrics`, `/healthz`, `/readyz`, `/streamletz` and `/status` are served.",
           "all interfaces"),
    Option("metrics-port", kinds.PORT, "The port of those endpoints."),
    Option("state-dir", kinds.PATH, "Where the probe files `ready` and `alive` are written."),
    Option("pod-name", kinds.KAFKA_NAME,
           "With the namespace and a service account, a stall warning is also a Kubernetes event "
           "on this pod.", "none"),
    Option("pod-namespace", kinds.KAFKA_NAME, "The pod's namespace.", "none"),
    Option("service-account-dir", kinds.PATH, "Where the `token` and `ca.crt` for that event are.",
           "`/var/run/secrets/kubernetes.io/serviceaccount`"),
    Option("log-level", kinds.choice("debug", "info", "warning", "error", warn="warning"),
           "`debug`, `info`, `warning` or `error`."),
    Option("log-format", kinds.choice("auto", "json", "console", text="console"),
           "`json` or `console`. `auto` is JSON unless on a terminal."),
    Option("kernel", kinds.choice("auto", "compiled", "python"),
           "The kernel is the C extension that reads and writes records. If it is missing, "
           "`compiled` exits 2 and `auto` warns. `python` runs without it, many times slower.",
           "`auto`"),
)

# `FLOW_<NAME>` sets these for every port, and a port can set its own.
SHARED = (
    Option("bootstrap-servers", kinds.SERVERS, "The brokers: `host:port`, with commas between.",
           "required"),
    Option("batch-max-records", kinds.COUNT, "The most records in a batch.", side="inlet"),
    Option("batch-max-bytes", kinds.size(1),
           "The most bytes in a batch. One larger record travels alone.", side="inlet"),
    Option("linger", kinds.LINGER,
           "The least time between fetches, so that records share a fetch, a gRPC message and a "
           "write. `0` gives the least latency only while there is CPU to spare. See "
           "[Choosing `FLOW_LINGER`](performance.md#choosing-flow_linger).", side="inlet"),
    Option("connection-config", kinds.PROPERTIES, "Kafka properties, as Java properties text.",
           "none"),
    Option("consumer-config", kinds.PROPERTIES, "The same, for inlets.", "none", side="inlet"),
    Option("producer-config", kinds.PROPERTIES, "The same, for outlets.", "none", side="outlet"),
)

PORT_SETTINGS = (
    Option("topic", kinds.KAFKA_NAME,
           "The port's topic. The emits of an outlet without one are discarded and counted.",
           "required for an inlet"),
    Option("group", kinds.TEXT, "The consumer group.", _ID, side="inlet"),
    Option("client-id", kinds.TEXT, "The name that brokers see in logs and quotas.", _ID),
    Option("empty-as-tombstone", kinds.BOOLEAN,
           "Write an empty value as null, which `ankka.flow.v1` cannot express.", side="outlet"),
    Option("timestamp", kinds.choice("keep", "now"),
           "`now` stamps each emit with the time of its write. `keep` leaves its own timestamp, "
           "which is usually its source's.", side="outlet"),
)

TABLE_TOPIC = Option("topic", kinds.KAFKA_NAME,
                     "A [table](state.md#tables-ktable-joins)'s compacted topic.",
                     "required for a table")
# fmt: on

GLOBAL_OPTIONS = by_spelling((*SETTINGS, *SHARED))
PORT_OPTIONS: dict[Side, dict[str, Option]] = {
    "inlet": by_spelling(each for each in (*PORT_SETTINGS, *SHARED) if each.side != "outlet"),
    "outlet": by_spelling(each for each in (*PORT_SETTINGS, *SHARED) if each.side != "inlet"),
}
