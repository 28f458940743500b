"""How a broker answers Fetch: long polls, sessions, preferred replicas and tiered reads."""

import asyncio
from types import SimpleNamespace as Fields

from kio.schema.errors import ErrorCode

from tests.fake_kafka.handlers import OK, find

_SESSIONLESS, _FULL = -1, 0


class _Session:
    def __init__(self, session_id):
        self.id = session_id
        self.epoch = 1
        # By (topic, partition): what is asked for, and the ends that were last told.
        self.wanted = {}
        self.told = {}


def fetch(call):
    request, sessions = call.request, call.broker.fetch_sessions
    epoch, session_id = getattr(request, "session_epoch", -1), getattr(request, "session_id", 0)
    if epoch in (_SESSIONLESS, _FULL):
        sessions.pop(session_id, None)
        session = _Session(next(call.cluster.numbers) if epoch == _FULL else 0)
        if session.id:
            sessions[session.id] = session
    else:
        session = sessions.get(session_id)
        if session is None or session.epoch != epoch:
            lost = ErrorCode.fetch_session_id_not_found
            code = ErrorCode.invalid_fetch_session_epoch if session else lost
            return call.reply(Fields(error_code=code, session_id=0, responses=()))
        session.epoch += 1
    for topic in request.topics:
        session.wanted |= {(topic.topic, each.partition): each for each in topic.partitions}
    for topic in getattr(request, "forgotten_topics_data", ()):
        for number in topic.partitions:
            session.wanted.pop((topic.topic, number), None)
            session.told.pop((topic.topic, number), None)
    return _Poll(call, session).begin()


class _Poll:
    def __init__(self, call, session):
        self._call = call
        self._session = session
        self._began = asyncio.get_running_loop().time()
        self._wait = call.request.max_wait.total_seconds()
        self._logs = []
        self._timer = None

    def begin(self):
        self._call.on_change = self._look
        self._look()

    def _look(self):
        call = self._call
        self._stop_waiting()
        read, has_news = self._read()
        waited = asyncio.get_running_loop().time() - self._began
        slowest = max(
            [call.weather.read_time(*key) for key, each in read.items() if each[4]] or [0]
        )
        if has_news and not slowest:
            self._answer(read)
        elif slowest:
            is_in_time = slowest <= self._wait - waited
            seconds = slowest if is_in_time else self._wait - waited
            self._timer = call.later(
                seconds, self._answer, read if is_in_time else self._only_local(read)
            )
        else:
            self._timer = call.later(self._wait - waited, self._time_out)
            self._logs = [each[6] for each in read.values()]
            for log in self._logs:
                log.on_change.append(self._look)

    def _only_local(self, read):
        is_tiered = self._call.weather.read_time
        return {key: (*x[:4], b"", (), None) if is_tiered(*key) else x for key, x in read.items()}

    def _time_out(self):
        self._answer(self._read()[0])

    def _stop_waiting(self):
        if self._timer:
            self._timer.cancel()
        for log in self._logs:
            log.on_change.remove(self._look)
        self._logs = []

    def _read(self):
        """By partition: its code, ends, preferred replica, records, aborted transactions, log."""
        call, request = self._call, self._call.request
        read, room, has_news, is_first = {}, request.max_bytes, False, True
        for (topic, number), asked in self._session.wanted.items():
            epoch = getattr(asked, "current_leader_epoch", -1)
            code, partition = find(call.broker, topic, number, epoch, may_follow=call.version >= 11)
            code = code or call.weather.error("fetch", topic, number)
            if not (code or partition.log.start <= asked.fetch_offset <= partition.log.end):
                code = ErrorCode.offset_out_of_range
            if code:
                read[topic, number], has_news = (code, -1, -1, -1, b"", (), None), True
                continue
            log, replica, data, aborted = partition.log, self._preferred(partition), b"", ()
            if replica < 0 and asked.fetch_offset < log.end:
                before = log.stable_end if request.isolation_level else None
                limit = min(asked.partition_max_bytes, room)
                data, aborted = log.read(
                    asked.fetch_offset, limit, is_first=is_first, before=before
                )
                data = data and call.weather.damage(topic, number, data)
                room, is_first = max(0, room - len(data)), is_first and not data
            aborted = aborted if request.isolation_level else ()
            read[topic, number] = OK, log.end, log.stable_end, replica, data, aborted, log
            has_news = has_news or bool(data) or replica >= 0
        return read, has_news

    def _preferred(self, partition):
        broker, rack = self._call.broker, getattr(self._call.request, "rack_id", "")
        if rack and broker.cluster.selects_replicas and partition.leader == broker.node:
            for node in broker.state.live:
                if broker.cluster.brokers[node].rack == rack and node != broker.node:
                    return node
        return -1

    def _answer(self, read):
        call, session = self._call, self._session
        self._stop_waiting()
        throttle = call.weather.throttle("fetch")
        topics = {}
        for key, (code, end, stable, replica, data, aborted, _) in read.items():
            is_old_news = session.told.get(key) == (end, stable) and not (
                code or data or replica >= 0
            )
            if is_old_news or (throttle and call.version >= 8):
                continue
            session.told[key] = end, stable
            if data:
                session.wanted[key] = session.wanted.pop(key)
            answer = Fields(
                partition_index=key[1],
                error_code=code,
                high_watermark=end,
                last_stable_offset=stable,
                log_start_offset=-1,
                aborted_transactions=[Fields(producer_id=p, first_offset=at) for p, at in aborted],
                preferred_read_replica=replica,
                records=data,
            )
            topics.setdefault(key[0], []).append(answer)
        responses = [Fields(topic=name, partitions=each) for name, each in topics.items()]
        call.reply(
            Fields(error_code=OK, session_id=session.id, responses=responses), throttle=throttle
        )
