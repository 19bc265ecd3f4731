"""The timings of topics beside Redis Streams, `dd` and `cat`, and of SDKs' streams beside the command line."""

import shlex
import shutil
import socket
import statistics
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path

from .jobs import Bench
from .measure import Table, check_agreement, duration, ratio, seconds
from .messages import MESSAGES, lines
from .remote_jobs import remote_client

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


def trial(bench: Bench, source: Path, commands: Path) -> dict[str, float]:
    weir, file, copy = shlex.join(bench.weir.command), shlex.quote(str(source)), bench.folder / "run/copy"
    write = f"{weir} topic write s --format newline-delimited"
    read = f"{weir} topic read s -c c --format newline-delimited --to-end"

    def timed(script: str) -> float:
        shell("sync")
        return seconds(lambda: shell(script))

    def written(script: str) -> float:
        bench.weir.query("drop topic if exists s; create topic s (consumer c)")
        return timed(script)

    times = {"pipe": written(f"cat {file} | {write}"), "file": written(f"{write} < {file}")}
    digests = {"file": shell(f"md5sum < {file}"), "Weir": shell(f"{read} --commit false | md5sum")}
    times["read"] = timed(f"{read} | cat > /dev/null")
    times["cat"] = timed(f"cat {file} | cat > /dev/null")
    times["dd"] = timed(f"dd if={file} of={shlex.quote(str(copy))} bs=4M conv=fsync status=none")
    copy.unlink()
    with redis(folder := bench.folder / "run/redis") as client:
        times["XADD"] = timed(f"{client} --pipe < {shlex.quote(str(commands))} && sync {shlex.quote(str(folder))}/*/*")
        times["XRANGE"] = timed(f"{client} xrange s - + | cat > /dev/null")
        digests["Redis"] = shell(f"{client} xrange s - + | awk 'NR % 3 == 0' | md5sum")
    check_agreement("the messages read", {name: [[digest]] for name, digest in digests.items()})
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


def streamed(bench: Bench, source: Path) -> dict[tuple[str, str], float]:
    """Seconds for each side, by each way."""
    weir, times = shlex.join(bench.weir.command), {}
    with remote_client(bench.weir) as remote:
        for way, consumer in ("command", "c"), ("streams", "c-0"):
            bench.weir.query(f"drop topic if exists s; create topic s (consumer `{consumer}`)")
            run = f"{shlex.join(remote.command)} workload topic --topic s --consumer-prefix c run"
            length = f"--messages {MESSAGES} --seconds 600"
            scripts = {
                ("write", "command"): f"{weir} topic write s --format newline-delimited < {shlex.quote(str(source))}",
                ("read", "command"): f"{weir} topic read s -c c --format newline-delimited --to-end | cat > /dev/null",
                ("write", "streams"): f"{run} write --message-size 200 {length}",
                ("read", "streams"): f"{run} read {length}",
            }
            for side in "write", "read":
                shell("sync")
                times[side, way] = seconds(partial(shell, scripts[side, way]))
            committed = bench.weir.query("select committed_offset from `.sys/consumers`")
            check_agreement("the messages committed", {"expected": [[MESSAGES]], way: committed})
    return times


def topic_streams(bench: Bench) -> None:
    trials = [streamed(bench, lines(bench.folder, "events")) for _ in range(bench.runs)]
    title = f"Topic streams over loopback: {MESSAGES:,} messages of 200 bytes"
    table = Table(title, "Work", "`topic write` or `read`", "`workload topic`", "Its time over that")
    for work, side in ("Durable write", "write"), ("Read and commit", "read"):
        command, streams = (statistics.median(own[side, way] for own in trials) for way in ("command", "streams"))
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
