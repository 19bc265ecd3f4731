"""`@ydbjs/core` and `@ydbjs/query`. The tests themselves are in `js/`."""

import os
import subprocess
from pathlib import Path

HERE = Path(__file__).parent / "js"


def test_the_javascript_sdk(server):
    environment = {**os.environ, "WEIR_GRPC": server.grpc}
    subprocess.run(["node", "--test", "query.test.js"], cwd=HERE, env=environment, check=True, timeout=120)
