"""S3 servers on loopback, for the benchmarks and the tests. Each is told to contact nothing else."""

import os
import shutil
import socket
import subprocess
import sys
import time
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

KEY_ID = "weir-example"
SECRET = "not-a-real-secret"
START_SECONDS = 60


def aws_environment(endpoint: str) -> dict[str, str]:
    """Settings that lead every AWS client to this endpoint, whatever the user's own are."""
    return {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ACCESS_KEY_ID": KEY_ID,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        **dict.fromkeys(["AWS_REGION", "AWS_DEFAULT_REGION"], "us-east-1"),
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_IGNORE_CONFIGURED_ENDPOINT_URLS": "false",
        **dict.fromkeys(["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL_GLUE", "AWS_ENDPOINT_URL_STS"], endpoint),
    }


def without_aws() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if not name.startswith("AWS_")}


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


@contextmanager
def running(command: list[str], port: int, ready_path: str, environment: dict[str, str]) -> Iterator[str]:
    endpoint, direct = f"http://127.0.0.1:{port}", urllib.request.build_opener(urllib.request.ProxyHandler({}))
    quiet, deadline = subprocess.DEVNULL, time.monotonic() + START_SECONDS
    with subprocess.Popen(command, env={**without_aws(), **environment}, stdout=quiet, stderr=quiet) as process:
        try:
            while process.poll() is None and time.monotonic() < deadline:
                with suppress(OSError):
                    direct.open(endpoint + ready_path).close()
                    break
                time.sleep(0.1)
            else:
                raise RuntimeError(f"{command[0]} did not start")
            yield endpoint
        finally:
            process.kill()


def find_minio() -> str | None:
    return os.environ.get("WEIR_MINIO") or shutil.which("minio")


@contextmanager
def minio(binary: str, folder: Path) -> Iterator[str]:
    port = free_port()
    command = [binary, "server", str(folder / "data"), "--address", f"127.0.0.1:{port}", "--quiet"]
    environment = {"MINIO_ROOT_USER": KEY_ID, "MINIO_ROOT_PASSWORD": SECRET, "HOME": str(folder)}
    environment |= dict.fromkeys(["MINIO_UPDATE", "MINIO_BROWSER", "MINIO_CALLHOME_ENABLE"], "off")
    with running(command, port, "/minio/health/cluster", environment) as endpoint:
        yield endpoint


@contextmanager
def moto() -> Iterator[str]:
    """S3, Glue and STS."""
    port = free_port()
    command = [sys.executable, "-m", "moto.server", "--host", "127.0.0.1", "--port", str(port)]
    with running(command, port, "/moto-api/data.json", aws_environment(f"http://127.0.0.1:{port}")) as endpoint:
        yield endpoint
