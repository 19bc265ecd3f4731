"""The Python SDK's asyncio topic client."""

import asyncio
import itertools

import pytest
import ydb


@pytest.fixture
def run(server, request):
    """Runs `work(driver, topic)` on a new topic with the consumer `c`."""

    async def start(work, settings):
        async with ydb.aio.Driver(endpoint=server.grpc, database="/local") as driver, asyncio.timeout(30):
            await driver.wait(fail_fast=True)
            await driver.topic_client.create_topic(request.node.name, consumers=["c"], **settings)
            await work(driver, request.node.name)
            await driver.topic_client.drop_topic(request.node.name)

    return lambda work, **settings: asyncio.run(start(work, settings))


def test_many_writers_keep_their_order(run):
    async def work(driver, topic):
        async def write(name):
            async with driver.topic_client.writer(topic, producer_id=name, max_buffer_messages=50) as writer:
                acks = [await writer.write_with_ack_future(str(index)) for index in range(200)]
                offsets = [ack.offset for ack in await asyncio.gather(*acks)]
                assert offsets == sorted(set(offsets))

        writing, seen = asyncio.gather(*map(write, "abcde")), {name: [] for name in "abcde"}
        async with driver.topic_client.reader(topic, "c", buffer_size_bytes=4096) as reader:
            while sum(map(len, seen.values())) < 1000:
                batch = await reader.receive_batch(max_messages=37)
                for message in batch.messages:
                    seen[message.producer_id].append(int(message.data))
                reader.commit(batch)
        await writing
        assert all(own == list(range(200)) for own in seen.values())
        described = await driver.topic_client.describe_consumer(topic, "c", include_stats=True)
        assert sum(own.partition_consumer_stats.committed_offset for own in described.partitions) == 1000

    run(work, min_active_partitions=3)


def test_a_partition_that_changes_hands_ends_its_messages(run):
    async def work(driver, topic):
        topics = driver.topic_client
        for partition in range(2):
            async with topics.writer(topic, partition_id=partition) as writer:
                await writer.write(f"p{partition}")
        async with topics.reader(topic, "c") as first:
            held = {own.partition_id: own for own in [await first.receive_message() for _ in range(2)]}
            async with topics.reader(topic, "c") as second:
                moved = await second.receive_message()
                lost, kept = held[moved.partition_id], held[1 - moved.partition_id]
                assert (lost.alive, kept.alive) == (False, True)
                with pytest.raises(ydb.TopicReaderPartitionExpiredError):
                    await first.commit_with_ack(lost)
                await first.commit_with_ack(kept)
            assert (await first.receive_message()).data == moved.data

    run(work, min_active_partitions=2)


def test_transactions_retry_without_losing_or_repeating(run):
    async def work(driver, topic):
        topics, attempts = driver.topic_client, itertools.count()
        async with ydb.aio.QuerySessionPool(driver) as pool, topics.reader(topic, "c") as reader:

            async def write(tx):
                for name in "ab":
                    await topics.tx_writer(tx, topic, producer_id=name).write([f"{name}1", f"{name}2"])
                if next(attempts) == 0:
                    raise ydb.Unavailable("try again")

            async def read_two(tx):
                batches = [await reader.receive_batch_with_tx(tx, max_messages=1) for _ in range(2)]
                if next(attempts) == 2:
                    raise ydb.Unavailable("try again")
                return [batch.messages[0].data for batch in batches]

            await pool.retry_tx_async(write)
            assert await pool.retry_tx_async(read_two) == [b"a1", b"a2"]
            await reader.commit_with_ack(await reader.receive_batch(max_messages=1))
            async with pool.checkout() as session, session.transaction() as tx:
                await tx.begin()
                await reader.receive_batch_with_tx(tx)
                await tx.commit()
        [partition] = (await topics.describe_consumer(topic, "c", include_stats=True)).partitions
        assert partition.partition_consumer_stats.committed_offset == partition.partition_stats.partition_end == 4

    run(work)


def test_a_multiwriter_goes_on_from_its_last_numbers(run):
    async def work(driver, topic):
        for offset in range(2):
            async with driver.topic_client.multiwriter(topic, producer_id_prefix="app") as writer:
                assert (await writer.write_with_ack(ydb.TopicWriterMessage("m", key="k"))).offset == offset
        await driver.topic_client.commit_offset(topic, "c", 0, 0)
        await driver.topic_client.alter_topic(topic, set_min_active_partitions=3)
        assert len((await driver.topic_client.describe_topic(topic)).partitions) == 3

    run(work, min_active_partitions=2)
