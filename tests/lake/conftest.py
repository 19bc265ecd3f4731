"""Weir reaches moto, or MinIO if it is installed, through a faulty proxy. Nothing here leaves loopback."""

import os
from contextlib import ExitStack
from dataclasses import dataclass
from unittest import mock

import boto3
import pytest
from botocore.config import Config
from faulty_proxy import Proxy
from lake_clients import Folder, Shell, Socket
from weir_bench import s3_servers

BUCKET = "lake"


@dataclass
class Store:
    endpoint: str
    proxy: Proxy

    def client(self, service):
        with mock.patch.dict(os.environ, s3_servers.aws_environment(self.endpoint), clear=True):
            return boto3.Session().client(service, endpoint_url=self.endpoint, config=Config(proxies={}))


@pytest.fixture(scope="module", autouse=True)
def no_other_aws(store):
    """Whatever a test starts, and however, finds only this endpoint. Without that, its HTTPS would end at the proxy."""
    fence = {"https_proxy": store.proxy.endpoint, "no_proxy": "127.0.0.1"}
    environment = s3_servers.without_aws() | s3_servers.aws_environment(store.endpoint) | fence
    with mock.patch.dict(os.environ, environment, clear=True):
        yield


@pytest.fixture(scope="session")
def stores(tmp_path_factory):
    """Starts each server when it is first asked for."""
    started = {}

    def store_named(name):
        if name == "minio" and not s3_servers.find_minio():
            pytest.skip("put minio on the PATH, or name it in WEIR_MINIO")
        if name not in started:
            folder = tmp_path_factory.mktemp(name)
            endpoint = stack.enter_context(
                s3_servers.moto() if name == "moto" else s3_servers.minio(s3_servers.find_minio(), folder)
            )
            started[name] = store = Store(endpoint, Proxy(endpoint))
            store.s3 = store.client("s3")
            store.s3.create_bucket(Bucket=BUCKET)
            stack.callback(store.proxy.shutdown)
        return started[name]

    with ExitStack() as stack:
        yield store_named


@pytest.fixture(scope="module")
def store(stores):
    """A module that is to run on both servers overrides this with `either_store`."""
    return stores("moto")


@pytest.fixture(scope="module", params=["moto", "minio"])
def either_store(stores, request):
    return stores(request.param)


@pytest.fixture
def proxy(store):
    store.proxy.reset()
    yield store.proxy
    store.proxy.reset()


@pytest.fixture
def folder(store):
    return Folder(store.s3, BUCKET)


@pytest.fixture(scope="module")
def allowed(tmp_path_factory):
    """The directory that network callers may read."""
    return tmp_path_factory.mktemp("allowed")


@pytest.fixture
def directory(allowed, tmp_path):
    (allowed / tmp_path.name).mkdir()
    return allowed / tmp_path.name


@pytest.fixture(scope="module")
def start_server(serve, store, allowed):
    def start(*flags, prefix=f"s3://{BUCKET}"):
        allowances = ["--allow-path", allowed, "--allow-path", prefix]
        return serve("--anonymous", *allowances, *flags, environment=s3_servers.aws_environment(store.proxy.endpoint))

    return start


@pytest.fixture(scope="module")
def server(start_server):
    return start_server()


@pytest.fixture
def shell(server, proxy, directory):
    return Shell(server.command, s3_servers.without_aws() | s3_servers.aws_environment(proxy.endpoint), directory)


@pytest.fixture
def socket(server, proxy):
    socket = Socket(server)
    with socket.connection:
        yield socket
