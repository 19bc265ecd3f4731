"""Logins and rights, as YDB's Python SDK meets them."""

import contextlib
import subprocess
import time

import pytest
import ydb
import ydb.iam
from clients import WAIT, connect, rows

ONCE = ydb.RetrySettings(max_retries=0)
COLUMNS = ydb.BulkUpsertColumns().add_column("id", ydb.PrimitiveType.Int64)


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    folder = tmp_path_factory.mktemp("keys")

    def make(name, *flags):
        files = ["-keyout", f"{name}.key", "-out", f"{name}.crt", "-subj", f"/CN={name}"]
        command = ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", *files]
        subprocess.run([*command, *flags], cwd=folder, check=True, capture_output=True)

    make("ca")
    signed = ["-CA", "ca.crt", "-CAkey", "ca.key", "-addext", "basicConstraints=CA:FALSE"]
    make("server", *signed, "-addext", "subjectAltName=IP:127.0.0.1")
    make("ann", *signed)
    return folder


@pytest.fixture(scope="module")
def server(serve, keys):
    tls = ["--tls-cert", keys / "server.crt", "--tls-key", keys / "server.key", "--client-ca", keys / "ca.crt"]
    server = serve(*tls, "--token-lifetime", "2s")
    server.sql("create user ann password 'tide'; create user root; alter group ADMINS add user root")
    return server


@pytest.fixture
def secure(server, keys):
    return lambda **options: connect(server, root_certificates=(keys / "ca.crt").read_bytes(), **options)


@pytest.fixture
def as_user(server, secure, tmp_path):
    def log_in(name):
        path = tmp_path / f"{name}-{time.monotonic_ns()}"
        server.run("user", "create-token", name, "-o", path)
        return secure(credentials=ydb.AccessTokenCredentials(path.read_text().strip()))

    return log_in


def query(driver, text):
    with ydb.QuerySessionPool(driver) as pool:
        return rows(pool.execute_with_retries(text, retry_settings=ONCE))


def test_every_way_to_log_in(server, secure, keys):
    server.run("user", "create-key", "ann", "-o", keys / "key.json")
    trusted = {"root_certificates": (keys / "ca.crt").read_bytes()}
    by_key = ydb.iam.ServiceAccountCredentials.from_file(str(keys / "key.json"), server.grpc.split("//")[1], trusted)
    ways = [
        {"credentials": ydb.StaticCredentials.from_user_password("ann", "tide")},
        {"credentials": by_key},
        {"certificate_chain": (keys / "ann.crt").read_bytes(), "private_key": (keys / "ann.key").read_bytes()},
    ]
    for options in ways:
        with secure(**options) as driver:
            assert query(driver, "select Sid from `.sys/auth_users`") == [("ann",)]


def test_the_sdk_renews_a_token_that_has_expired(secure):
    with secure(credentials=ydb.StaticCredentials.from_user_password("ann", "tide")) as driver:
        time.sleep(3)
        assert query(driver, "select 1") == [(1,)]


@pytest.mark.parametrize(
    "credentials", [None, ydb.AccessTokenCredentials("guess"), ydb.StaticCredentials.from_user_password("root", "")]
)
def test_a_caller_with_no_good_login_cannot_connect(secure, credentials):
    with pytest.raises(ydb.Error, match="login|token|password"):
        secure(credentials=credentials)


def in_table_session(work):
    return lambda driver: work(driver.table_client.session().create())


def write_message(driver):
    with driver.topic_client.writer("d/q", codec=ydb.TopicCodec.RAW) as writer:
        writer.write_with_ack("more", timeout=WAIT)


def read_message(driver):
    with driver.topic_client.reader("d/q", "c") as reader:
        assert reader.receive_message(timeout=WAIT).data == b"heron"


KEYED = ydb.TableDescription().with_column(ydb.Column("id", ydb.PrimitiveType.Int64)).with_primary_key("id")
READS = ydb.ModifyPermissionsSettings().grant_permissions("nobody", ["ydb.granular.select_row"])
ADDED = ydb.Column("w", ydb.OptionalType(ydb.PrimitiveType.Int32))

OPERATIONS = {
    "query read": (lambda driver: query(driver, "select * from `d/t` where id = 1"), ["select row"]),
    "query write": (lambda driver: query(driver, "upsert into `d/t` (id) values (2)"), ["update row"]),
    "data query": (
        in_table_session(lambda session: session.transaction().execute("select * from `d/t`", commit_tx=True)),
        ["select row"],
    ),
    "scan query": (lambda driver: list(driver.table_client.scan_query("select * from `d/t`")), ["select row"]),
    "read table": (in_table_session(lambda session: list(session.read_table("/local/d/t"))), ["select row"]),
    "bulk upsert": (lambda driver: driver.table_client.bulk_upsert("/local/d/t", [{"id": 3}], COLUMNS), ["update row"]),
    "create table": (lambda driver: driver.table_client.create_table("/local/d/new", KEYED), ["create table"]),
    "alter table": (lambda driver: driver.table_client.alter_table("/local/d/t", [ADDED]), ["alter schema"]),
    "drop table": (lambda driver: driver.table_client.drop_table("/local/d/t"), ["remove schema"]),
    "copy table": (
        lambda driver: driver.table_client.copy_table("/local/d/t", "/local/d/new"),
        ["select row", "create table"],
    ),
    "describe table": (lambda driver: driver.table_client.describe_table("/local/d/t"), []),
    "describe path": (lambda driver: driver.scheme_client.describe_path("/local/d/t"), []),
    "list directory": (lambda driver: driver.scheme_client.list_directory("/local/d"), []),
    "make directory": (lambda driver: driver.scheme_client.make_directory("/local/d/new"), ["create directory"]),
    "grant": (lambda driver: driver.scheme_client.modify_permissions("/local/d/t", READS), ["grant", "select row"]),
    "create topic": (lambda driver: driver.topic_client.create_topic("d/new"), ["create queue"]),
    "alter topic": (lambda driver: driver.topic_client.alter_topic("d/q", add_consumers=["new"]), ["alter schema"]),
    "drop topic": (lambda driver: driver.topic_client.drop_topic("d/q"), ["remove schema"]),
    "describe topic": (lambda driver: driver.topic_client.describe_topic("d/q"), []),
    "describe consumer": (lambda driver: driver.topic_client.describe_consumer("d/q", "c"), []),
    "commit offset": (lambda driver: driver.topic_client.commit_offset("d/q", "c", 0, 1), ["select row"]),
    "write topic": (write_message, ["update row"]),
    "read topic": (read_message, ["select row"]),
}


def fresh_objects(server, users):
    server.run("scheme", "rmdir", "-rf", "/local")
    server.sql(
        f"""drop user if exists {", ".join(users)}; {"".join(f"create user {name};" for name in users)}
        create table `d/t` (id Int64 not null, v Utf8, primary key (id)); upsert into `d/t` (id, v) values (1, "heron");
        create topic `d/q` (consumer c)"""
    )
    server.run("topic", "write", "d/q", stdin=b"heron")


@pytest.mark.parametrize("name", OPERATIONS)
def test_each_call_takes_its_rights(server, as_user, name):
    operation, needed = OPERATIONS[name]
    fresh_objects(server, ["nobody", "someone"])
    with as_user("nobody") as driver, pytest.raises(ydb.Unauthorized):
        operation(driver)
    with as_user("someone") as driver:
        for right in needed:
            server.sql(f"grant all on d to someone; revoke {right} on d from someone")
            with pytest.raises(ydb.Unauthorized):
                operation(driver)
        server.sql(f"revoke all on d from someone; grant {', '.join(needed) or 'list'} on d to someone")
        operation(driver)


def test_a_revocation_reaches_cached_queries_transactions_and_streams(server, as_user):
    fresh_objects(server, ["someone"])
    server.sql("grant all on d to someone")
    with as_user("someone") as driver, ydb.QuerySessionPool(driver) as pool, pool.checkout() as session:
        for _ in range(3):
            assert query(driver, "select v from `d/t` where id = 1") == [("heron",)]
        transaction = session.transaction()
        list(transaction.execute("upsert into `d/t` (id) values (9)"))
        reader = driver.topic_client.reader("d/q", "c")
        assert reader.receive_message(timeout=WAIT).data == b"heron"

        server.sql("revoke select row, update row on d from someone")
        for refused in [
            lambda: query(driver, "select v from `d/t` where id = 1"),
            transaction.commit,
            lambda: reader.receive_message(timeout=WAIT),
        ]:
            with pytest.raises(ydb.Unauthorized):
                refused()
        reader.close(flush=False)
    assert server.rows("select count(*) from `d/t`") == [(1,)]


def test_a_new_password_ends_the_streams_of_older_tokens(server, as_user, keys, tmp_path):
    fresh_objects(server, ["someone"])
    server.sql("grant all on d to someone")
    server.run("user", "create-token", "someone", "-o", tmp_path / "token")
    login = ["-e", server.grpc, "-d", "/local", "--ca-file", keys / "ca.crt", "--token-file", tmp_path / "token"]
    read = ["topic", "read", "d/q", "--partition-ids", "0", "--wait", "--format", "newline-delimited"]
    cli = subprocess.Popen([*server.command, *login, *read], stdout=subprocess.PIPE)
    with as_user("someone") as driver:
        reader, writer = driver.topic_client.reader("d/q", "c"), driver.topic_client.writer("d/q")
        assert reader.receive_message(timeout=WAIT).data == b"heron" and cli.stdout.readline() == b"heron\n"
        writer.wait_init(timeout=WAIT)

        server.sql("alter user someone password 'new'")
        server.run("topic", "write", "d/q", stdin=b"private")
        pytest.raises(ydb.Unauthorized, reader.receive_message, timeout=WAIT)
        pytest.raises(ydb.Unauthorized, writer.write_with_ack, "late", timeout=WAIT)
        assert cli.communicate(timeout=WAIT)[0] == b"" and cli.returncode == 1
        reader.close(flush=False)
        with contextlib.suppress(ydb.Error):
            writer.close(flush=False)


def test_a_stream_outlives_its_token_only_with_a_newer_one(server, secure, tmp_path):
    fresh_objects(server, ["someone"])
    server.sql("grant all on d to someone, ann")
    server.run("user", "create-token", "someone", "-o", tmp_path / "token", "--lifetime", "4s")
    fixed = secure(credentials=ydb.AccessTokenCredentials((tmp_path / "token").read_text().strip()))
    with fixed, secure(credentials=ydb.StaticCredentials.from_user_password("ann", "tide")) as renewing:
        stale, writer = fixed.topic_client.reader("d/q", "c"), renewing.topic_client.writer("d/q")
        assert stale.receive_message(timeout=WAIT).data == b"heron"
        writer.wait_init(timeout=WAIT)
        time.sleep(4)
        assert writer.write_with_ack("private", timeout=WAIT).offset == 1
        pytest.raises(ydb.Unauthenticated, stale.receive_message, timeout=WAIT)
        stale.close(flush=False)
        writer.close()


def test_a_request_that_ends_its_own_login_is_told_that_it_succeeded(server, as_user):
    fresh_objects(server, ["someone"])
    server.sql("alter user someone password 'old'; alter group ADMINS add user someone")
    for text in ["alter user someone password 'new'", "drop user someone"]:
        with as_user("someone") as driver:
            assert rows(ydb.QuerySession(driver).create().execute(text)) == []
    assert server.rows("select count(*) from `.sys/auth_users` where Sid = 'someone'") == [(0,)]


def test_a_session_is_its_makers_alone(server, as_user):
    fresh_objects(server, ["someone"])
    with as_user("root") as owner, as_user("someone") as other:
        session = owner.table_client.session().create()
        session._driver = other
        with pytest.raises(ydb.BadSession):
            session.transaction().execute("select * from `d/t`", commit_tx=True)
