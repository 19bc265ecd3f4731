"""The Python SDK's blocking topic client, and how it meets the command line and SQL."""

import datetime
import gzip
import json
import signal
import subprocess
import time
import uuid

import pyarrow
import pytest
import ydb
from clients import WAIT, connect

CUSTOM = 10_007


@pytest.fixture
def topics(driver):
    return driver.topic_client


@pytest.fixture
def path():
    return f"/local/streams/t{uuid.uuid4().hex}"


@pytest.fixture
def topic(topics, path):
    topics.create_topic(path, consumers=["c"])
    return path


def write(topics, topic, *bodies, **options):
    with topics.writer(topic, **{"codec": ydb.TopicCodec.RAW, **options}) as writer:
        return writer.write_with_ack(list(bodies), timeout=WAIT)


def take(reader, count):
    return [reader.receive_message(timeout=WAIT) for _ in range(count)]


def bodies(reader, count):
    return [message.data for message in take(reader, count)]


def positions(topics, topic):
    described = topics.describe_consumer(topic, "c", include_stats=True)
    return [partition.partition_consumer_stats for partition in described.partitions]


def committed(topics, topic):
    return [position.committed_offset for position in positions(topics, topic)]


def until(condition):
    deadline = time.monotonic() + WAIT
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def lines(server, topic):
    return server.run("topic", "read", topic, "--partition-ids", 0, "--format", "newline-delimited", "--to-end")


def test_settings_come_back_as_they_were_given(topics, path):
    start = datetime.datetime(2030, 5, 6, 7, 8, 9)
    consumer = ydb.TopicConsumer("audit", True, start, [ydb.TopicCodec.GZIP], {"team": "risk"})
    automatic = ydb.TopicAutoPartitioningSettings(
        ydb.TopicAutoPartitioningStrategy.SCALE_UP, datetime.timedelta(minutes=2), 10, 70
    )
    given = {
        "min_active_partitions": 3,
        "max_active_partitions": 9,
        "partition_count_limit": 12,
        "retention_period": datetime.timedelta(hours=5),
        "retention_storage_mb": 700,
        "supported_codecs": [ydb.TopicCodec.RAW, ydb.TopicCodec.LZOP, CUSTOM],
        "partition_write_speed_bytes_per_second": 1 << 21,
        "partition_write_burst_bytes": 1 << 22,
        "attributes": {"owner": "ann"},
        "metering_mode": ydb.TopicMeteringMode.REQUEST_UNITS,
        "auto_partitioning_settings": automatic,
    }
    topics.create_topic(path, consumers=[consumer, "plain"], **given)
    topics.create_topic(path)
    described = topics.describe_topic(path)
    assert {name: getattr(described, name) for name in given} == given
    assert (described.self.name, described.self.type) == (path.split("/")[-1], ydb.SchemeEntryType.TOPIC)
    consumer.consumer_stats = described.consumers[0].consumer_stats
    assert described.consumers[0] == consumer
    ranges = [partition.key_range for partition in described.partitions]
    assert [own.from_bound for own in ranges] == [b""] + [own.to_bound for own in ranges[:-1]]


def test_alter_changes_only_what_it_names(topics, path):
    topics.create_topic(
        path, attributes={"a": "1", "b": "2"}, consumers=[ydb.TopicConsumer("old", attributes={"x": "y"}), "c"]
    )
    defaults = topics.describe_topic(path).auto_partitioning_settings
    assert defaults == ydb.TopicAutoPartitioningSettings(
        ydb.TopicAutoPartitioningStrategy.DISABLED, datetime.timedelta(seconds=300), 30, 90
    )
    topics.alter_topic(
        path,
        set_min_active_partitions=2,
        alter_attributes={"a": ""},
        drop_consumers=["old"],
        add_consumers=["old"],
        alter_consumers=[ydb.TopicAlterConsumer("c", set_important=True)],
        alter_auto_partitioning_settings=ydb.TopicAlterAutoPartitioningSettings(set_up_utilization_percent=55),
    )
    described = topics.describe_topic(path)
    assert (len(described.partitions), described.attributes) == (2, {"b": "2"})
    assert [(own.name, own.important, own.attributes) for own in described.consumers] == [
        ("c", True, {}),
        ("old", False, {}),
    ]
    defaults.up_utilization_percent = 55
    assert described.auto_partitioning_settings == defaults


@pytest.mark.parametrize(
    "options",
    [
        {"min_active_partitions": -1},
        {"min_active_partitions": 10_001},
        {"min_active_partitions": 3, "max_active_partitions": 2},
        {"retention_period": datetime.timedelta(seconds=-1)},
        {"supported_codecs": [77]},
        {"consumers": [""]},
    ],
)
def test_bad_settings_create_nothing(topics, path, options):
    with pytest.raises(ydb.BadRequest):
        topics.create_topic(path, **options)
    with pytest.raises(ydb.SchemeError):
        topics.describe_topic(path)


def test_what_is_missing_is_a_scheme_error(topics, topic):
    with pytest.raises(ydb.SchemeError, match="no consumer"):
        topics.describe_consumer(topic, "nobody")
    with pytest.raises(ydb.SchemeError, match="no consumer"), topics.reader(topic, "nobody") as reader:
        take(reader, 1)
    with pytest.raises(ydb.SchemeError, match="dropped"), topics.reader(topic, "c") as reader:
        write(topics, topic, "last")
        take(reader, 1)
        topics.drop_topic(topic)
        take(reader, 1)
    for call in topics.drop_topic, topics.describe_topic, topics.alter_topic, lambda topic: write(topics, topic, "x"):
        with pytest.raises(ydb.SchemeError):
            call(topic)


def test_a_message_keeps_all_that_its_writer_said(topics, topic):
    created = datetime.datetime(2024, 2, 29, 1, 2, 3, 456789)
    sent = [
        ydb.TopicWriterMessage(b"\0\n\xff", seqno=4, created_at=created, metadata_items={"k": b"\xfe", "t": "é"}),
        ydb.TopicWriterMessage(b"", seqno=90, created_at=created),
    ]
    options = {"producer_id": "p", "session_metadata": {"host": "a"}, "auto_seqno": False, "auto_created_at": False}
    assert write(topics, topic, *sent, **options) == [ydb.TopicWriteResult.Written(offset) for offset in (0, 1)]
    with topics.reader(topic.removeprefix("/local/"), "c") as reader:
        batch = reader.receive_batch(timeout=WAIT)
    assert [(own.offset, own.seqno, own.data, own.metadata_items) for own in batch.messages] == [
        (0, 4, b"\0\n\xff", {"k": b"\xfe", "t": "é".encode()}),
        (1, 90, b"", {}),
    ]
    for own in batch.messages:
        assert (own.created_at, own.producer_id, own.session_metadata) == (created, "p", {"host": "a"})
        assert own.written_at > created


def test_a_producer_goes_on_from_its_last_number_and_a_newer_writer_ends_the_older(topics, topic):
    write(topics, topic, "a", "b", producer_id="p")
    older = topics.writer(topic, producer_id="p")
    assert older.wait_init(timeout=WAIT).last_seqno == 2
    assert write(topics, topic, "c", producer_id="p") == [ydb.TopicWriteResult.Written(2)]
    with pytest.raises(ydb.BadRequest, match="newer writer"), older:
        older.write_with_ack("lost?", timeout=WAIT)


def test_a_writer_s_messages_never_pass_for_repeats_of_another_s(topics, topic, pool, server):
    with pool.checkout() as session, session.transaction() as transaction:
        transaction.begin()
        older = topics.tx_writer(transaction, topic, producer_id="p")
        older.write_with_ack("older", timeout=WAIT)
        newer = topics.writer(topic, producer_id="p")
        assert newer.wait_init(timeout=WAIT).last_seqno == 0
        transaction.commit()
    with pytest.raises(ydb.BadRequest, match="taken over"), newer:
        newer.write_with_ack("lost?", timeout=WAIT)
    writer = topics.writer(topic, producer_id="q")
    writer.write_with_ack("first", timeout=WAIT)
    server.run("topic", "write", topic, "--message-group-id", "q", stdin=b"second")
    with pytest.raises(ydb.BadRequest, match="taken over"), writer:
        writer.write_with_ack("lost?", timeout=WAIT)


def test_a_producer_keeps_its_partition(topics, path):
    topics.create_topic(path, min_active_partitions=2)
    write(topics, path, "a", producer_id="p", partition_id=1)
    assert write(topics, path, "b", producer_id="p") == [ydb.TopicWriteResult.Written(1)]
    for options in {"producer_id": "p", "partition_id": 0}, {"partition_id": 2}:
        with pytest.raises(ydb.BadRequest, match="partition"):
            write(topics, path, "c", **options)


@pytest.mark.parametrize("codec", [ydb.TopicCodec.GZIP, ydb.TopicCodec.ZSTD, None])
def test_compressed_messages_are_plain_to_every_reader(server, topics, topic, codec):
    server.sql(f"create table `{topic}_rows` (line Utf8, primary key (line))")
    server.sql(f"create transfer `{topic}_move` from `{topic}` to `{topic}_rows` using ($m) -> ([<|line: $m._data|>])")
    encoders = {ydb.TopicCodec.ZSTD: lambda body: pyarrow.compress(body, "zstd", asbytes=True)}
    sent = [b"", b"heron", b"reed " * 5000]
    with topics.writer(topic, codec=codec, encoders=encoders) as writer:
        for body in sent:
            writer.write_with_ack(body, timeout=WAIT)
    with topics.reader(topic, "c") as reader:
        assert bodies(reader, 3) == sent
    assert lines(server, topic).split(b"\n")[:-1] == sent
    texts = [(body.decode(),) for body in sent]
    assert server.rows(f"select _data from `{topic}`") == texts
    until(lambda: server.rows(f"select line from `{topic}_rows` order by line") == texts)


@pytest.mark.parametrize("codec", [ydb.TopicCodec.LZOP, CUSTOM])
def test_an_opaque_codec_returns_as_it_came_and_survives_a_dump(server, topics, topic, codec, tmp_path):
    write(topics, topic, "plain")
    write(
        topics,
        topic,
        ydb.TopicWriterMessage("drawer", metadata_items={"k": "v"}),
        codec=codec,
        encoders={codec: lambda body: body[::-1]},
    )
    assert lines(server, topic) == b"plain\nreward\n"
    server.run("tools", "dump", "-p", topic, "-o", tmp_path / "dump")
    server.run("tools", "restore", "-p", f"{topic}_copy", "-i", tmp_path / "dump")
    for own in topic, f"{topic}_copy/{topic.split('/')[-1]}":
        with topics.reader(own, "c", decoders={codec: lambda body: body[::-1] + b"!"}) as reader:
            assert [(own.data, own.metadata_items) for own in take(reader, 2)] == [
                (b"plain", {}),
                (b"drawer!", {"k": b"v"}),
            ]


def test_messages_that_cannot_be_taken_are_refused_by_name(topics, topic):
    bomb = gzip.compress(bytes(1 << 20)) * 61
    for encoded, words in (b"not gzip", "not valid gzip"), (bomb, "limit"):
        with pytest.raises(ydb.BadRequest, match=f"message 1: .*{words}"):
            write(
                topics,
                topic,
                "x",
                codec=ydb.TopicCodec.GZIP,
                encoders={ydb.TopicCodec.GZIP: lambda _, own=encoded: own},
            )
    with pytest.raises(ydb.BadRequest, match="reserved"):
        write(topics, topic, ydb.TopicWriterMessage("x", metadata_items={"__codec": "lzop"}))
    topics.alter_topic(topic, set_supported_codecs=[ydb.TopicCodec.GZIP])
    with pytest.raises(ydb.BadRequest, match="does not allow the codec raw"):
        write(topics, topic, "x")
    assert write(topics, topic, "x", codec=None) == [ydb.TopicWriteResult.Written(0)]


def test_large_messages_pass_through_a_small_buffer(topics, topic):
    sent = [bytes([index]) * size for index, size in enumerate([10, 20 << 20, 3000, 3000, 1 << 20])]
    write(topics, topic, *sent)
    with topics.reader(topic, "c", buffer_size_bytes=2000) as reader:
        assert bodies(reader, len(sent)) == sent


def test_commits_out_of_order_wait_for_the_gap(topics, topic):
    write(topics, topic, *"abcd")
    with topics.reader(topic, "c") as reader:
        first, second, third, _ = take(reader, 4)
        later = reader.async_commit_with_ack(third)
        reader.commit_with_ack(first, timeout=WAIT)
        assert (committed(topics, topic), later.done()) == ([1], False)
        reader.commit(second)
        later.result(WAIT)
    with topics.reader(topic, "c") as reader:
        assert bodies(reader, 1) == [b"d"]
        with pytest.raises(TimeoutError):
            reader.receive_message(timeout=0.1)


def test_commit_offset_restarts_a_reader_unless_it_names_it(topics, topic):
    write(topics, topic, *"abc")
    with topics.reader(topic, "c") as reader:
        messages, session = take(reader, 3), reader.read_session_id
        topics.commit_offset(topic, "c", 0, 1, read_session_id=session)
        reader.commit_with_ack(messages[1], timeout=WAIT)
        assert (committed(topics, topic), reader.read_session_id) == ([2], session)
        topics.commit_offset(topic, "c", 0, 1)
        assert bodies(reader, 2) == [b"b", b"c"]
        assert reader.read_session_id != session
    with pytest.raises(ydb.BadRequest, match="past the end"):
        topics.commit_offset(topic, "c", 0, 4)


def test_statistics_follow_reads_and_commits(topics, topic):
    write(topics, topic, *"abc")
    with topics.reader(topic, "c") as reader:
        reader.commit_with_ack(take(reader, 3)[0], timeout=WAIT)
        [own] = positions(topics, topic)
        assert (own.committed_offset, own.last_read_offset, own.read_session_id) == (1, 3, reader.read_session_id)
        assert own.bytes_read.per_minute > 0 and own.max_committed_time_lag > own.max_read_time_lag
    described = topics.describe_topic(topic, include_stats=True)
    stats = described.partitions[0].partition_stats
    assert (stats.partition_start, stats.partition_end) == (0, 3)
    assert described.topic_stats.store_size_bytes == stats.store_size_bytes > 0
    assert stats.bytes_written.per_day == stats.bytes_written.per_minute > 0
    assert topics.describe_consumer(topic, "c", include_location=True).partitions[0].partition_location.node_id


class StartAt(ydb.TopicReaderEvents.EventHandler):
    def __init__(self, offset):
        self.offset = offset

    def on_partition_get_start_offset(self, event):
        return ydb.TopicReaderEvents.OnPartitionGetStartOffsetResponse(self.offset)


def test_a_reader_chooses_its_start_with_or_without_a_consumer(topics, topic):
    write(topics, topic, *"abc")
    for offset, first in (None, b"a"), (2, b"c"):
        with topics.reader(
            ydb.TopicReaderSelector(topic, partitions=[0]), None, event_handler=StartAt(offset)
        ) as reader:
            assert bodies(reader, 1) == [first]
    with topics.reader(topic, "c", event_handler=StartAt(1)) as reader:
        reader.commit_with_ack(take(reader, 1)[0], timeout=WAIT)
    assert committed(topics, topic) == [2]
    with (
        pytest.raises(ydb.BadRequest, match="committed 2"),
        topics.reader(topic, "c", event_handler=StartAt(1)) as reader,
    ):
        take(reader, 1)


def test_old_messages_are_passed_over_by_time(topics, topic):
    write(topics, topic, "old")
    write(topics, topic, "new")
    with topics.reader(topic, "c") as reader:
        written = take(reader, 2)[1].written_at
    with topics.reader(ydb.TopicReaderSelector(topic, max_lag=datetime.timedelta(hours=1)), "c") as reader:
        assert bodies(reader, 2) == [b"old", b"new"]
    stale = ydb.TopicReaderSelector(topic, max_lag=datetime.timedelta(microseconds=1))
    with pytest.raises(TimeoutError), topics.reader(stale, "c") as reader:
        reader.receive_message(timeout=0.3)
    topics.alter_topic(topic, add_consumers=[ydb.TopicConsumer("late", read_from=written)])
    for selector, consumer in (topic, "late"), (ydb.TopicReaderSelector(topic, read_from=written), "c"):
        with topics.reader(selector, consumer) as reader:
            [message] = take(reader, 1)
            reader.commit_with_ack(message, timeout=WAIT)
            assert message.data == b"new"


def test_readers_share_partitions_with_each_other_and_the_command_line(server, topics, path):
    topics.create_topic(path, min_active_partitions=3, consumers=["c"])
    command = [*server.command, "topic", "read", path, "-c", "c", "--format", "newline-delimited", "--limit", "1", "-w"]
    with (
        topics.reader(path, "c") as first,
        topics.reader(path, "c") as second,
        subprocess.Popen(command, stdout=subprocess.PIPE) as third,
    ):
        until(lambda: len({own.read_session_id for own in positions(topics, path)} - {""}) == 3)
        for partition in range(3):
            write(topics, path, str(partition), partition_id=partition)
        messages = [*take(first, 1), *take(second, 1)]
        assert sorted([own.data for own in messages] + third.communicate(timeout=WAIT)[0].split()) == [b"0", b"1", b"2"]
        second.close()
        # What the second left uncommitted comes to the first, and so do partitions that are added.
        topics.alter_topic(path, set_min_active_partitions=4)
        write(topics, path, "3", partition_id=3)
        seen = set()
        while not seen >= {messages[1].data, b"3"}:
            seen.update(bodies(first, 1))
        assert seen <= {own.data for own in messages} | {b"3"}


def test_one_reader_takes_several_topics_and_a_changefeed(server, topics, topic):
    table = f"{topic}_table"
    server.sql(f"create table `{table}` (id Int32, primary key (id))")
    server.sql(f"alter table `{table}` add changefeed feed with (mode = 'KEYS_ONLY', format = 'JSON')")
    topics.alter_topic(f"{table}/feed", add_consumers=["c"])
    server.sql(f"upsert into `{table}` (id) values (7)")
    write(topics, topic, '{"key": [8]}')
    with topics.reader([topic, f"{table}/feed"], "c") as reader:
        assert sorted(json.loads(body)["key"] for body in bodies(reader, 2)) == [[7], [8]]
    with pytest.raises(ydb.BadRequest, match="changefeed"):
        write(topics, f"{table}/feed", "x")
    with pytest.raises(ydb.BadRequest, match="30 days"):
        topics.alter_topic(f"{table}/feed", set_retention_period=datetime.timedelta(days=31))


@pytest.mark.parametrize("strategy", ["DISABLED", "SCALE_UP", "PAUSED"])
def test_a_multiwriter_keeps_each_key_in_one_partition(topics, path, strategy):
    automatic = ydb.TopicAutoPartitioningSettings(ydb.TopicAutoPartitioningStrategy[strategy])
    topics.create_topic(path, min_active_partitions=3, consumers=["c"], auto_partitioning_settings=automatic)
    with topics.multiwriter(path) as writer:
        writer.write([ydb.TopicWriterMessage(f"k{index % 20}", key=f"k{index % 20}") for index in range(60)])
    with topics.reader(path, "c", auto_partitioning_support=strategy != "PAUSED") as reader:
        places = {(own.data, own.partition_id) for own in take(reader, 60)}
    assert (len(places), len({partition for _, partition in places})) == (20, 3)


def test_rows_messages_and_offsets_commit_together(server, driver, topics, topic):
    topics.create_topic(out := f"{topic}_out")
    server.sql(f"create table `{topic}_rows` (id Int32, primary key (id))")
    write(topics, topic, "in")
    with ydb.QuerySessionPool(driver) as pool, topics.reader(topic, "c") as reader:

        def move(tx, fails):
            [message] = reader.receive_batch_with_tx(tx, timeout=WAIT).messages
            with topics.tx_writer(tx, out) as writer:
                assert writer.write_with_ack(message.data, timeout=WAIT) == ydb.TopicWriteResult.WrittenInTx()
            list(tx.execute(f"upsert into `{topic}_rows` (id) values (1)"))
            assert (lines(server, out), committed(topics, topic)) == (b"", [0])
            if fails:
                raise KeyError

        with pytest.raises(KeyError):
            pool.retry_tx_sync(move, fails=True)
        assert server.rows(f"select id from `{topic}_rows`") == []
        pool.retry_tx_sync(move, fails=False)
    assert (lines(server, out), committed(topics, topic)) == (b"in\n", [1])
    assert server.rows(f"select id from `{topic}_rows`") == [(1,)]


def test_a_transaction_aborts_on_a_gap_or_on_a_producer_that_has_moved(server, driver, topics, topic):
    write(topics, topic, *"ab")
    once = ydb.RetrySettings(max_retries=0)

    def skip_one(tx):
        take(reader, 1)
        reader.receive_batch_with_tx(tx, timeout=WAIT)

    def lose_the_number(tx):
        topics.tx_writer(tx, topic, producer_id="p").write("mine")
        write(topics, topic, "theirs", producer_id="p")

    with ydb.QuerySessionPool(driver) as pool, topics.reader(topic, "c") as reader:
        with pytest.raises(ydb.Aborted, match="2011"):
            pool.retry_tx_sync(skip_one, retry_settings=once)
        with pytest.raises(ydb.Aborted, match="another writer"):
            pool.retry_tx_sync(lose_the_number, retry_settings=once)
    assert (lines(server, topic), committed(topics, topic)) == (b"a\nb\ntheirs\n", [0])


def test_a_second_writer_in_a_transaction_is_not_taken_for_a_repeat(server, driver, topics, topic):
    def write_twice(tx):
        topics.tx_writer(tx, topic, producer_id="p").write_with_ack("first", timeout=WAIT)
        topics.tx_writer(tx, topic, producer_id="p").write("second")

    with ydb.QuerySessionPool(driver) as pool, pytest.raises(ydb.Aborted, match="keep to one writer"):
        pool.retry_tx_sync(write_twice, retry_settings=ydb.RetrySettings(max_retries=0))
    assert lines(server, topic) == b""


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM])
def test_each_message_arrives_once_over_a_restart(serve, how):
    server, sent = serve("--anonymous"), [b"%d" % index for index in range(3000)]
    with connect(server) as driver:
        topics = driver.topic_client
        topics.create_topic("t", consumers=["c"])
        with topics.writer("t", codec=ydb.TopicCodec.RAW) as writer, topics.reader("t", "c") as reader:
            writer.write_with_ack(sent[0], timeout=WAIT)
            reader.commit_with_ack(take(reader, 1)[0], timeout=WAIT)
            for start in range(1, 2001, 100):
                writer.write(sent[start : start + 100])
            assert server.stop(how) == (0 if how == signal.SIGTERM else -how)
            writer.write(sent[2001:])
            server.start()
            writer.flush(timeout=2 * WAIT)
            seen = {}
            while len(seen) < len(sent) - 1:
                seen.update((own.offset, own.data) for own in reader.receive_batch(timeout=2 * WAIT).messages)
    assert seen == dict(list(enumerate(sent))[1:])
    assert lines(server, "t").split() == sent


def test_streams_need_their_rights_and_end_when_those_are_revoked(serve):
    server = serve()
    server.sql("create topic t (consumer c); create user ann password 'long enough'")
    server.sql("grant connect, 'ydb.granular.describe_schema' on `/local` to ann")
    config = ydb.DriverConfig(server.grpc, "/local")
    with connect(server, credentials=ydb.StaticCredentials(config, "ann", "long enough")) as driver:
        topics = driver.topic_client
        with pytest.raises(ydb.Unauthorized):
            write(topics, "t", "x")
        with pytest.raises(ydb.Unauthorized), topics.reader("t", "c") as reader:
            take(reader, 1)
        server.sql("grant select row, update row on t to ann")
        write(topics, "t", "x")
        with pytest.raises(ydb.Unauthorized), topics.reader("t", "c") as reader:
            assert bodies(reader, 1) == [b"x"]
            server.sql("revoke select row on t from ann")
            take(reader, 1)
