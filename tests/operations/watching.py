"""What the tests of operations share."""

import http.client
import json
import subprocess
import time
from urllib.parse import urlsplit

WAIT_SECONDS = 30
PASSWORD = "a long pass phrase"
# It reads no table, and does not end by itself.
ENDLESS = """$t = select n from as_table(ListMap(ListFromRange(0, 100000), ($n) -> (<|n: $n|>)));
select count(*) from $t as a cross join $t as b cross join $t as c where a.n * b.n % 7 = c.n - 200000"""
PIPELINE = """create topic readings; create table latest (n Int64 not null, primary key (n));
create transfer keep from readings to latest using ($m) -> ([<|n: Unwrap(cast($m._data as Int64), "no number")|>])"""


def until(find):
    deadline = time.monotonic() + WAIT_SECONDS
    while not (found := find()):
        assert time.monotonic() < deadline, "it never came"
        time.sleep(0.02)
    return found


def attempt(command, *arguments, check=False, **options):
    return subprocess.run(
        [*command, *map(str, arguments)], check=check, capture_output=True, text=True, timeout=WAIT_SECONDS, **options
    )


class Process(subprocess.Popen):
    def __exit__(self, failure, *rest):
        # Otherwise a test that fails would wait for an endless query.
        if failure:
            self.kill()
        super().__exit__(failure, *rest)


def start(command, *arguments, **options):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return Process([*command, *map(str, arguments)], text=True, **pipes, **options)


def running(command):
    listed = attempt(command, "query", "list", "--format", "json", check=True)
    return [json.loads(line) for line in listed.stdout.splitlines()]


def add_user(server, name, *groups):
    """Gives a token."""
    server.sql(f"create user {name} password '{PASSWORD}'; grant connect on `/local` to {name}")
    for group in groups:
        server.sql(f"alter group {group} add user {name}")
    server.run("user", "create-token", name, "-o", server.data / name)
    return (server.data / name).read_text().strip()


def remote(server, token):
    file = server.data / f"token-{hash(token)}"
    file.write_text(token)
    return [server.command[0], "-e", server.grpc, "--token-file", str(file)]


def get(url, **headers):
    parts = urlsplit(url)
    connection = http.client.HTTPConnection(parts.netloc, timeout=WAIT_SECONDS)
    connection.request("GET", url.removeprefix(f"http://{parts.netloc}"), headers=headers)
    response = connection.getresponse()
    response.text = response.read().decode()
    connection.close()
    return response
