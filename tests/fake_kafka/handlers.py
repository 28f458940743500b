"""How a broker answers each request but Fetch. `call` is a `server.Call`."""

from types import SimpleNamespace as Fields

from kio.schema.errors import ErrorCode

from sidecar.records.layout import TRANSACTIONAL, BatchHeader
from tests.fake_kafka.groups import not_joined
from tests.support.batches import read_by_aiokafka

OK = ErrorCode.none
_LATEST = -1


def find(broker, topic, number, epoch=-1, *, may_follow=False):
    """The error code, and the partition if this broker serves it at that leader epoch."""
    found = broker.state.topics.get(topic)
    if found is None or number >= len(found.partitions):
        return ErrorCode.unknown_topic_or_partition, None
    partition = found.partitions[number]
    if epoch not in (-1, partition.epoch):
        is_old = epoch < partition.epoch
        return ErrorCode.fenced_leader_epoch if is_old else ErrorCode.unknown_leader_epoch, None
    if partition.leader != broker.node and not may_follow:
        return ErrorCode.not_leader_or_follower, None
    return OK, partition


def api_versions(call):
    versions = call.cluster.versions.items()
    keys = [Fields(api_key=key, min_version=a, max_version=b) for key, (a, b) in versions if a <= b]
    unset = {"supported_features": (), "finalized_features": (), "finalized_features_epoch": -1}
    call.reply(Fields(error_code=OK, api_keys=keys, zk_migration_ready=False, **unset))


def metadata(call):
    state, brokers = call.broker.described, call.cluster.brokers
    asked = call.request.topics
    names = list(state.topics) if asked is None else [each.name for each in asked]
    topics = [(name, state.topics.get(name)) for name in names]
    live = tuple((node, brokers[node].address) for node in state.live)

    def partition(number, each):
        return Fields(
            error_code=OK,
            partition_index=number,
            leader_id=each.leader,
            leader_epoch=each.epoch,
            replica_nodes=list(brokers),
            isr_nodes=state.live,
            offline_replicas=(),
        )

    def described(name, topic):
        return Fields(
            error_code=OK if topic else ErrorCode.unknown_topic_or_partition,
            name=name,
            topic_id=topic and topic.id,
            is_internal=False,
            partitions=[partition(*each) for each in enumerate(topic.partitions if topic else ())],
            topic_authorized_operations=0,
        )

    def answer():
        return Fields(
            error_code=OK,
            brokers=[
                Fields(node_id=n, host=a[0], port=a[1], rack=brokers[n].rack) for n, a in live
            ],
            cluster_id=call.cluster.id,
            controller_id=state.live[0],
            topics=[described(*each) for each in topics],
            cluster_authorized_operations=0,
        )

    leaders = [x and (x.id, *[(p.leader, p.epoch) for p in x.partitions]) for _, x in topics]
    call.reply_once((call.cluster.id, len(brokers), live, *names, *leaders), answer)


def describe_configs(call):
    def result(name):
        topic = call.broker.described.topics.get(name)
        code = call.weather.error("describe_configs", name)
        code = code or (OK if topic else ErrorCode.unknown_topic_or_partition)
        policy = "compact" if topic and topic.is_compacted else "delete"
        if code:
            return code, name, ()
        settings = {"max.message.bytes": topic.max_message_bytes, "cleanup.policy": policy}
        return code, name, tuple((settings | topic.settings).items())

    def entry(name, value):
        unset = {"config_source": 1, "config_type": 0, "documentation": None, "synonyms": ()}
        return Fields(name=name, value=str(value), read_only=False, is_sensitive=False, **unset)

    def answer(code, name, settings):
        about = {"resource_type": 2, "resource_name": name, "error_message": None}
        return Fields(error_code=code, configs=[entry(*each) for each in settings], **about)

    results = tuple(result(each.resource_name) for each in call.request.resources)
    call.reply_once(results, lambda: Fields(results=[answer(*each) for each in results]))


def list_offsets(call):
    def answer(topic, asked):
        number, offset, epoch = asked.partition_index, -1, -1
        code, partition = find(
            call.broker, topic, number, getattr(asked, "current_leader_epoch", -1)
        )
        if partition:
            log = partition.log
            end = log.stable_end if getattr(call.request, "isolation_level", 0) else log.end
            offset = end if asked.timestamp == _LATEST else log.start
            epoch = partition.epoch if asked.timestamp == _LATEST else log.epoch_at(offset)
        return number, code, offset, epoch

    def partition(number, code, offset, epoch):
        return Fields(
            partition_index=number, error_code=code, timestamp=-1, offset=offset, leader_epoch=epoch
        )

    found = tuple((t.name, *[answer(t.name, p) for p in t.partitions]) for t in call.request.topics)
    call.reply_once(
        found,
        lambda: Fields(
            topics=[Fields(name=t[0], partitions=[partition(*p) for p in t[1:]]) for t in found]
        ),
    )


def offset_for_leader_epoch(call):
    def answer(topic, asked):
        code, partition = find(call.broker, topic, asked.partition, asked.current_leader_epoch)
        epoch, end = partition.log.end_of_epoch(asked.leader_epoch) if partition else (-1, -1)
        return Fields(
            error_code=code, partition=asked.partition, leader_epoch=epoch, end_offset=end
        )

    topics = [
        Fields(topic=each.topic, partitions=[answer(each.topic, p) for p in each.partitions])
        for each in call.request.topics
    ]
    call.reply(Fields(topics=topics))


def produce(call):
    def append(name, number, batch):
        code, partition = find(call.broker, name, number)
        if code := code or call.weather.error("produce", name, number, batch):
            return code, -1
        topic = call.broker.state.topics[name]
        if len(batch) > topic.max_message_bytes:
            return ErrorCode.message_too_large, -1
        if topic.is_compacted and any(row.key is None for row in read_by_aiokafka(batch)):
            return ErrorCode.invalid_record, -1
        header, transactions = BatchHeader.read(batch), call.cluster.transactions
        if bool(header.attributes & TRANSACTIONAL) != bool(call.request.transactional_id):
            return ErrorCode.transactional_id_authorization_failed, -1
        if call.request.transactional_id:
            producer = call.request.transactional_id, header.producer_id, header.producer_epoch
            if code := transactions.verify(*producer, (name, number)):
                return code, -1
        code, offset, is_new = partition.log.produce(batch)
        if call.broker.is_cut_off:
            return ErrorCode.request_timed_out, -1
        if is_new:
            call.cluster.on_append(name, number, batch)
        return code or call.weather.error("replicate", name, number) or OK, offset

    def answer(name, data):
        code, offset = append(name, data.index, data.records)
        rows = read_by_aiokafka(data.records) if code == ErrorCode.invalid_record else ()
        at_fault = [
            Fields(batch_index=index, batch_index_error_message=None)
            for index, row in enumerate(rows)
            if row.key is None
        ]
        rest = {"log_append_time": None, "record_errors": at_fault, "error_message": None}
        return Fields(
            index=data.index, error_code=code, base_offset=offset, log_start_offset=0, **rest
        )

    topics = [
        Fields(
            name=each.name, partition_responses=[answer(each.name, p) for p in each.partition_data]
        )
        for each in call.request.topic_data
    ]
    response = Fields(responses=topics)
    if call.broker.is_cut_off:
        _wait_for_followers(call, response)
    else:
        call.reply(response, throttle=call.weather.throttle("produce"))


def _wait_for_followers(call, response):
    """They never come. It gives up at the request's timeout, or on hearing from the controller."""

    def on_change():
        if not call.broker.is_cut_off:
            timer.cancel()
            call.reply(response)

    timer = call.later(call.request.timeout.total_seconds(), call.reply, response)
    call.on_change = on_change


def find_coordinator(call):
    state = call.broker.described
    node = (
        state.transaction_coordinator if getattr(call.request, "key_type", 0) else state.coordinator
    )
    host, port = call.cluster.brokers[node].address
    call.reply_once(
        (node, host, port),
        lambda: Fields(error_code=OK, error_message=None, node_id=node, host=host, port=port),
    )


def _coordinate(call, api, name=None):
    """The error code, and the group."""
    group = call.cluster.group(name or call.request.group_id)
    if call.broker.state.coordinator != call.broker.node:
        return ErrorCode.not_coordinator, group
    if call.broker.is_cut_off:
        return ErrorCode.coordinator_not_available, group
    return call.weather.error(api) or OK, group


def join_group(call):
    code, group = _coordinate(call, "join_group")
    if code:
        call.reply(not_joined(code))
    else:
        group.join(call.request, call.client_id, call.version >= 4, call.reply)


def sync_group(call):
    code, group = _coordinate(call, "sync_group")
    if code:
        call.reply(Fields(error_code=code, assignment=b""))
    else:
        group.sync(call.request, call.reply)


def heartbeat(call):
    code, group = _coordinate(call, "heartbeat")
    if call.broker.is_cut_off and code is not ErrorCode.not_coordinator:
        # A heartbeat needs no write, so a deposed coordinator takes it.
        code = OK
    else:
        code = code or group.heartbeat(call.request)
    call.reply_once(code, lambda: Fields(error_code=code))


def leave_group(call):
    code, group = _coordinate(call, "leave_group")
    call.reply(Fields(error_code=code or group.remove(call.request.member_id)))


def describe_groups(call):
    def member(each):
        return Fields(
            member_id=each.id,
            group_instance_id=each.instance_id,
            client_id=each.client_id,
            client_host="/127.0.0.1",
            member_metadata=b"",
            member_assignment=each.assignment,
        )

    def described(name):
        code, group = _coordinate(call, "describe_groups", name)
        return Fields(
            error_code=code,
            group_id=name,
            group_state=group.phase.name.title(),
            protocol_type="consumer",
            protocol_data=group.protocol or "",
            members=[] if code else list(map(member, group.members.values())),
            authorized_operations=0,
        )

    call.reply(Fields(groups=list(map(described, call.request.groups))))


def offset_commit(call):
    code, group = _coordinate(call, "offset_commit")

    def store(key, committed):
        # That a commit which was given up may overtake one of its generation is a stated limit.
        is_overtaken = call.is_abandoned and committed[0] < group.offsets.get(key, (0,))[0]
        if call.cluster.may_give_old_offsets or not is_overtaken:
            group.store(key, committed, call.request.member_id)

    _commit(call, code or group.may_commit(call.request), store)


def txn_offset_commit(call):
    def store(key, committed):
        group.store_pending(key, committed, request.producer_id, request.producer_epoch)
        call.cluster.on_pending_commit(group, request.member_id, *key)

    request = call.request
    code, group = _coordinate(call, "txn_offset_commit")
    producer = request.transactional_id, request.producer_id, request.producer_epoch
    code = code or call.cluster.transactions.verify(*producer, group.name)
    _commit(call, code or group.may_commit_in_transaction(request), store)


def _commit(call, code, store):
    def result(topic, asked):
        number, epoch = asked.partition_index, getattr(asked, "committed_leader_epoch", -1)
        if find(call.broker, topic, number, may_follow=True)[0]:
            return number, code or ErrorCode.unknown_topic_or_partition
        if not code:
            store((topic, number), (asked.committed_offset, epoch, asked.committed_metadata))
        return number, code

    def topic(name, *results):
        partitions = [Fields(partition_index=n, error_code=each) for n, each in results]
        return Fields(name=name, partitions=partitions)

    topics = call.request.topics
    results = tuple((t.name, *[result(t.name, p) for p in t.partitions]) for t in topics)
    call.reply_once(results, lambda: Fields(topics=[topic(*each) for each in results]))


def offset_fetch(call):
    code, group = _coordinate(call, "offset_fetch")
    is_deposed = call.broker.is_cut_off and code is not ErrorCode.not_coordinator
    if is_deposed and call.cluster.may_give_old_offsets and group.name in call.broker.old_groups:
        code, group = OK, call.broker.old_groups[group.name]

    def partition(*key):
        must_wait = getattr(call.request, "require_stable", False) and group.is_unstable(key)
        offset, epoch, text = (not must_wait and group.offsets.get(key)) or (-1, -1, "")
        return Fields(
            partition_index=key[1],
            committed_offset=offset,
            committed_leader_epoch=epoch,
            metadata=text,
            error_code=ErrorCode.unstable_offset_commit if must_wait else OK,
        )

    topics = [
        Fields(name=each.name, partitions=[partition(each.name, n) for n in each.partition_indexes])
        for each in (() if code else call.request.topics)
    ]
    call.reply(Fields(error_code=code, topics=topics))
