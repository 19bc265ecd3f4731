"""The timings of topics beside Redis Streams, `dd` and `cat`, and of SDKs' streams beside the command line."""

import shlex
import shutil
import socket
import statistics
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from .jobs import Bench
from .measure import Table, check_agreement, duration, ratio, seconds
from .messages import MESSAGES, lines
from .remote_jobs import remote_client
from .systems import Weir

REDIS_SPEEDUP = 5.0
CAT_SLOWDOWN = 2.0
STREAM_SLOWDOWN = 2.0


def shell(script: str) -> str:
    return subprocess.run(
        ["bash", "-o", "pipefail", "-c", script], stdout=subprocess.PIPE, text=True, check=True
    ).stdout


@contextmanager
def redis(folder: Path) -> Iterator[str]:
    """Gives the command that reaches an empty server, which never rewrites its file. Its caller syncs that, once."""
    with closing(socket.create_server(("127.0.0.1", 0))) as free:
        port = free.getsockname()[1]
    folder.mkdir()
    logged = ["--appendonly", "yes", "--appendfsync", "no", "--auto-aof-rewrite-percentage", "0"]
    serve = ["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--save", "", *logged]
    client = f"redis-cli -p {port}"
    with subprocess.Popen(serve, cwd=folder, stdout=subprocess.DEVNULL) as server:
        try:
            while "PONG" not in shell(f"{client} ping 2>&1 || true"):
                time.sleep(0.05)
            yield client
        finally:
            server.kill()
            shutil.rmtree(folder)


def timed(script: str) -> float:
    shell("sync")
    return seconds(lambda: shell(script))


def fresh_topic(weir: Weir, partitions: int) -> None:
    weir.query(f"drop topic if exists s; create topic s (consumer `c-0`) with (min_active_partitions = {partitions})")


def by_commands(weir: Weir, source: Path, is_piped: bool = False, partitions: int = 1) -> tuple[float, float]:
    """The times to write the lines, and to read and commit them."""
    command, file = shlex.join(weir.command), shlex.quote(str(source))
    write = f"{command} topic write s --format newline-delimited"
    read = f"{command} topic read s -c c-0 --format newline-delimited --to-end"
    fresh_topic(weir, partitions)
    written = timed(f"cat {file} | {write}" if is_piped else f"{write} < {file}")
    shell(f"{read} --commit false | cmp - {file}")
    return written, timed(f"{read} | cat > /dev/null")


def by_streams(remote: Weir, messages: int, message_bytes: int, partitions: int = 1) -> tuple[float, float]:
    """The same through YDB's protocol, with messages that the client makes up."""
    run = f"{shlex.join(remote.command)} workload topic --topic s --consumer-prefix c run"
    length = f"--messages {messages} --seconds 600"
    fresh_topic(remote, partitions)
    times = timed(f"{run} write --message-size {message_bytes} {length}"), timed(f"{run} read {length}")
    committed = remote.query("select sum(committed_offset) from `.sys/consumers`")
    check_agreement("the messages committed", {"expected": [[messages]], "streams": committed})
    return times


def trial(bench: Bench, source: Path, commands: Path) -> dict[str, float]:
    file, copy, times = shlex.quote(str(source)), bench.folder / "run/copy", {}
    times["pipe"], _ = by_commands(bench.weir, source, is_piped=True)
    times["file"], times["read"] = by_commands(bench.weir, source)
    times["cat"] = timed(f"cat {file} | cat > /dev/null")
    times["dd"] = timed(f"dd if={file} of={shlex.quote(str(copy))} bs=4M conv=fsync status=none")
    copy.unlink()
    with redis(folder := bench.folder / "run/redis") as client:
        times["XADD"] = timed(f"{client} --pipe < {shlex.quote(str(commands))} && sync {shlex.quote(str(folder))}/*/*")
        times["XRANGE"] = timed(f"{client} xrange s - + | cat > /dev/null")
        shell(f"{client} xrange s - + | awk 'NR % 3 == 0' | cmp - {file}")
    return times


def beside_redis(bench: Bench, source: Path, runs: int) -> dict[str, float]:
    """Each line of the file is a message."""
    commands = bench.folder / "run/commands.resp"
    add = b"*5\r\n$4\r\nXADD\r\n$1\r\ns\r\n$1\r\n*\r\n$1\r\nm\r\n$%d\r\n%s\r\n"
    commands.write_bytes(b"".join(add % (len(line), line) for line in source.read_bytes().splitlines()))
    trials = [trial(bench, source, commands) for _ in range(runs)]
    bench.weir.query("drop topic s")
    return {name: statistics.median(own[name] for own in trials) for name in trials[0]}


def topics(bench: Bench) -> None:
    times = beside_redis(bench, lines(bench.folder, "events"), bench.runs)
    title = f"Topics: {MESSAGES:,} lines of 200 bytes"
    table = Table(title, "Work", "Weir", "Redis", "Speed-up", "`dd` or `cat`", "Weir's time over that")

    def row(work: str, own: str, peer: str, floor: str, is_near: Callable[[float], bool] = bool) -> None:
        speedup, slowdown = times[peer] / times[own], times[own] / times[floor]
        against_redis = duration(times[peer]), ratio(speedup, speedup >= REDIS_SPEEDUP)
        table.row(
            work, duration(times[own]), *against_redis, duration(times[floor]), ratio(slowdown, is_near(slowdown))
        )

    row("Durable write from a file", "file", "XADD", "dd")
    row("Durable write from a pipe", "pipe", "XADD", "dd")
    row("Read into a pipe, and commit", "read", "XRANGE", "cat", lambda slowdown: slowdown <= CAT_SLOWDOWN)


def topic_streams(bench: Bench) -> None:
    source = lines(bench.folder, "events")
    with remote_client(bench.weir) as remote:
        trials = [(by_commands(bench.weir, source), by_streams(remote, MESSAGES, 200)) for _ in range(bench.runs)]
    title = f"Topic streams over loopback: {MESSAGES:,} messages of 200 bytes"
    table = Table(title, "Work", "`topic write` or `read`", "`workload topic`", "Its time over that")
    for side, work in enumerate(("Durable write", "Read and commit")):
        command, streams = (statistics.median(times[side] for times in way) for way in zip(*trials, strict=True))
        table.row(
            work, duration(command), duration(streams), ratio(streams / command, streams <= STREAM_SLOWDOWN * command)
        )

    table = Table("Topic streams at a steady rate", "Messages a second", "Until", "p50", "p95", "p99")
    with remote_client(bench.weir) as remote:
        remote.run("workload", "topic", "init")
        for rate in 1000, 100_000:
            report = remote.run("workload", "topic", "run", "full", "-m200", "-s3", "-q", f"--message-rate={rate}")
            for until, line in zip(("The ack", "A reader has it"), report.decode().splitlines()[1:], strict=True):
                table.row(f"{rate:,}", until, *(f"{cell} ms" for cell in line.split("\t")[5:8]))
