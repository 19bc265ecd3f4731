"""Machines of their own on this one: network namespaces on a bridge, which has no link to anything else.

It needs Linux and root. The bridge is in a namespace too, so the machine's own network is left as it is.
"""

import json
import os
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

# Set aside for benchmarks by RFC 2544.
SUBNET = "198.18.0"


def ip(*arguments: str) -> str:
    return subprocess.check_output(["ip", *arguments], text=True)


@dataclass(frozen=True)
class Machine:
    namespace: str
    address: str

    def command(self, *command: str) -> list[str]:
        """The command keeps the process that is started for it."""
        return ["ip", "netns", "exec", self.namespace, *command]

    def traffic_bytes(self) -> int:
        """Sent and received so far, with every header."""
        (link,) = json.loads(ip("-n", self.namespace, "-json", "-statistics", "link", "show", "eth0"))
        return int(link["stats64"]["rx"]["bytes"] + link["stats64"]["tx"]["bytes"])


def are_available() -> bool:
    return os.geteuid() == 0 and all(map(shutil.which, ("ip", "taskset", "openssl")))


@contextmanager
def machines(count: int) -> Iterator[list[Machine]]:
    switch, *names = (f"weir-{os.getpid()}-{number}" for number in range(count + 1))
    with ExitStack() as made:
        for name in (switch, *names):
            ip("netns", "add", name)
            made.callback(ip, "netns", "delete", name)
        ip("-n", switch, "link", "add", "switch", "up", "type", "bridge")
        for number, name in enumerate(names, start=1):
            port = f"port{number}"
            ip("-n", switch, "link", "add", port, "type", "veth", "peer", "name", "eth0", "netns", name)
            ip("-n", switch, "link", "set", port, "master", "switch", "up")
            ip("-n", name, "address", "add", f"{SUBNET}.{number}/24", "dev", "eth0")
            for link in ("lo", "eth0"):
                ip("-n", name, "link", "set", link, "up")
        yield [Machine(name, f"{SUBNET}.{number}") for number, name in enumerate(names, start=1)]
