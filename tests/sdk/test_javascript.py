"""`@ydbjs/core` and `@ydbjs/query`. The tests themselves are in `js/`."""

import os
import subprocess
from pathlib import Path

HERE = Path(__file__).parent / "js"


def test_the_javascript_sdk(server):
    installed = HERE / "node_modules/.package-lock.json"
    if not installed.exists() or installed.stat().st_mtime < (HERE / "package-lock.json").stat().st_mtime:
        subprocess.run(["npm", "ci", "--ignore-scripts", "--no-audit", "--no-fund"], cwd=HERE, check=True)
    environment = {**os.environ, "WEIR_GRPC": server.grpc}
    subprocess.run(["node", "--test", "query.test.js"], cwd=HERE, env=environment, check=True, timeout=120)
