"""What other SDKs send on topic streams, and Python's does not."""

import queue

import grpc
import pytest
from ydb import StatusCode
from ydb._grpc.common import ydb_topic_v1_pb2_grpc
from ydb._grpc.common.protos import ydb_topic_pb2 as wire


class Stream:
    def __init__(self, method, request):
        self.request, self.requests = request, queue.Queue()
        self.replies = method(iter(self.requests.get, None), timeout=20)

    def send(self, **request):
        self.requests.put(self.request(**request))

    def take(self, kind):
        reply = next(self.replies)
        assert (reply.status, reply.WhichOneof("server_message")) == (StatusCode.SUCCESS, kind), reply
        return getattr(reply, kind)

    def refusal(self):
        *_, reply = self.replies
        return StatusCode(reply.status).name, reply.issues[0].message

    def write(self, *numbers, codec=1):
        self.send(write_request={"codec": codec, "messages": [{"seq_no": own, "data": bytes(100)} for own in numbers]})

    def acks(self, count):
        acks = []
        while len(acks) < count:
            acks += self.take("write_response").acks
        return [(ack.seq_no, ack.written.offset if ack.HasField("written") else None) for ack in acks]

    def offsets(self):
        response = self.take("read_response")
        batches = [batch for partition in response.partition_data for batch in partition.batches]
        return [message.offset for batch in batches for message in batch.message_data]

    def commit(self, start, end, session=1):
        offsets = {"partition_session_id": session, "offsets": [{"start": start, "end": end}]}
        self.send(commit_offset_request={"commit_offsets": [offsets]})

    def status(self):
        self.send(partition_session_status_request={"partition_session_id": 1})
        return self.take("partition_session_status_response")


class Topic:
    def __init__(self, stub, path):
        self.stub, self.path, self.streams = stub, path, []

    def writer(self, **init):
        self.streams.append(stream := Stream(self.stub.StreamWrite, wire.StreamWriteMessage.FromClient))
        stream.send(init_request={"path": self.path, **init})
        stream.take("init_response")
        return stream

    def reader(self, **init):
        self.streams.append(stream := Stream(self.stub.StreamRead, wire.StreamReadMessage.FromClient))
        stream.send(init_request={"topics_read_settings": [{"path": self.path}], "consumer": "c", **init})
        return stream

    def started(self, start=None, **init):
        stream = self.reader(**init)
        stream.id = stream.take("init_response").session_id
        session = stream.take("start_partition_session_request").partition_session.partition_session_id
        stream.send(start_partition_session_response={"partition_session_id": session, **(start or {})})
        return stream

    def fill(self, count):
        writer = self.writer()
        writer.write(*[0] * count)
        writer.acks(count)


@pytest.fixture(scope="module")
def stub(server):
    with grpc.insecure_channel(server.grpc.removeprefix("grpc://")) as channel:
        yield ydb_topic_v1_pb2_grpc.TopicServiceStub(channel)


@pytest.fixture
def topic(stub, request):
    topic = Topic(stub, request.node.name)
    stub.CreateTopic(wire.CreateTopicRequest(path=topic.path, consumers=[{"name": "c"}]))
    yield topic
    for stream in topic.streams:
        stream.requests.put(None)
        stream.replies.cancel()


def test_repeats_are_skipped_wherever_they_come(topic):
    writer = topic.writer(producer_id="p")
    writer.write(2, 5)
    writer.write(5, 6, 3, 7)
    writer.send(update_token_request={"token": ""})
    assert writer.acks(6) == [(2, 0), (5, 1), (5, None), (6, 2), (3, None), (7, 3)]
    writer.take("update_token_response")
    writer.write(8)
    writer.requests.put(None)
    assert (writer.acks(1), list(writer.replies)) == ([(8, 4)], [])


def test_without_a_producer_nothing_is_a_repeat(topic):
    writer = topic.writer()
    writer.write(3, 3, 0, 0, 1)
    assert writer.acks(5) == [(3, 0), (3, 1), (0, 2), (0, 3), (1, 4)]


def test_a_bad_write_ends_its_stream(topic):
    for number, codec, words in (0, 1, "at least 1"), (-1, 1, "cannot be -1"), (1, 0, "no codec 0"), (1, 4, "zstd"):
        writer = topic.writer(producer_id="p")
        writer.write(number, codec=codec)
        status, message = writer.refusal()
        assert status == "BAD_REQUEST" and words in message
    writer = topic.writer()
    writer.send(write_request={"codec": 1, "messages": [{}], "tx": {"id": "a", "session": "b"}})
    assert writer.refusal()[0] == "BAD_SESSION"


def test_nothing_is_sent_beyond_the_budget(topic):
    topic.fill(10)
    reader = topic.started()
    assert reader.status().read_offset == 0
    reader.send(read_request={"bytes_size": 1})
    overdrawn = reader.take("read_response").bytes_size - 1
    reader.send(read_request={"bytes_size": overdrawn})
    status = reader.status()
    assert (status.read_offset, status.partition_offsets.end) == (1, 10)
    reader.send(read_request={"bytes_size": 1 << 20})
    assert reader.offsets() == list(range(1, 10))


def test_a_long_producer_id_counts_against_the_budget(topic):
    writer = topic.writer(producer_id="p" * 2000)
    writer.write(*range(1, 101))
    writer.acks(100)
    reader = topic.started()
    reader.send(read_request={"bytes_size": 30_000})
    assert reader.take("read_response").ByteSize() <= 30_000


def test_a_partition_pauses_at_its_bytes_in_flight(topic):
    topic.fill(3)
    reader = topic.started({"commit_offset": 1}, partition_max_in_flight_bytes=1)
    assert reader.take("commit_offset_response").partitions_committed_offsets[0].committed_offset == 1
    reader.send(read_request={"bytes_size": 1 << 20})
    assert (reader.offsets(), reader.status().read_offset) == ([1], 2)
    reader.commit(1, 2)
    assert reader.offsets() == [2]
    reader.take("commit_offset_response")


def test_a_partition_moves_only_once_it_is_given_back(topic):
    settings = {"set_min_active_partitions": 2}
    topic.stub.AlterTopic(wire.AlterTopicRequest(path=topic.path, alter_partitioning_settings=settings))
    first = topic.started()
    session = first.take("start_partition_session_request").partition_session.partition_session_id
    second = topic.reader()
    second.take("init_response")
    assert first.take("stop_partition_session_request").graceful
    second.send(update_token_request={})
    second.take("update_token_response")
    first.send(stop_partition_session_response={"partition_session_id": session})
    assert second.take("start_partition_session_request").partition_session.partition_id == 1
    first.commit(0, 5, session)
    assert first.status().committed_offset == 0


def test_a_bad_read_ends_its_stream(topic):
    assert topic.reader(direct_read=True).refusal()[0] == "UNSUPPORTED"
    assert "must name the partitions" in topic.reader(consumer="").refusal()[1]
    for start, end, session, words in (0, 1, 1, "read up to 0"), (2, 1, 1, "not a range"), (0, 0, 9, "never given"):
        reader = topic.started()
        reader.commit(start, end, session)
        assert words in reader.refusal()[1]
    request = wire.CommitOffsetRequest(path=topic.path, consumer="c", read_session_id=reader.id)
    assert topic.stub.CommitOffset(request).operation.status == StatusCode.SESSION_EXPIRED
