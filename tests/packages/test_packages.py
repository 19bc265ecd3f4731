"""The release archive and the npm package, each unpacked outside the checkout and put to work."""

import hashlib
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def run(*command, **options):
    done = subprocess.run([*map(str, command)], capture_output=True, text=True, check=False, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("release")
    archive = Path(run(ROOT / "scripts/release", "--binary", os.environ["WEIR"], "--output", folder).strip())
    checksum = hashlib.sha256(archive.read_bytes()).hexdigest()
    assert Path(f"{archive}.sha256").read_text().split() == [checksum, archive.name]
    (folder / "prefix").mkdir()
    run("tar", "-xzf", archive, "-C", folder / "prefix", "--strip-components", "1")
    yield folder / "prefix"
    shutil.rmtree(folder)


def test_the_archive_runs_its_own_example_in_an_empty_home(prefix, tmp_path):
    script = """trap 'weir stop' EXIT
        weir sql -f transfer.sql
        weir topic write web/log --format newline-delimited < access.log
        weir transfer wait web/parse
        weir export file csv -s 'select count(*) from `web/requests`'"""
    environment = {"HOME": tmp_path, "PATH": f"{prefix}/bin:/usr/bin:/bin"}
    assert run("sh", "-ec", script, cwd=prefix / "share/doc/weir/examples/nginx", env=environment) == "6\n"


def test_the_archive_has_the_manual_and_the_rest(prefix):
    documents = ["LICENSE", "README.md", "docs/shell.md", "deploy/weir.service"]
    completions = ["zsh/site-functions/_weir", "fish/vendor_completions.d/weir.fish"]
    for name in [*(f"doc/weir/{name}" for name in documents), *completions]:
        assert (prefix / "share" / name).stat().st_size > 100


def test_man_pages_have_flags_and_examples(prefix):
    pages = prefix / "share/man/man1"
    shown = run("groff", "-man", "-Tascii", "-P-cbou", pages / "weir-import-file.1")
    assert re.search(r"SYNOPSIS\n +weir import file", shown) and "--primary-key" in shown
    assert re.search(r"EXAMPLES\n( +.*\n)* +weir import file parquet -p taxi", shown)
    shown = run("groff", "-man", "-Tutf8", "-P-cbou", pages / "weir.1")
    assert "Weir manual" in shown.splitlines()[0] and "\N{HYPHEN}\n" not in shown
    assert re.search(r"--user <NAME>\n +Log in as this user", shown)
    for referred in re.findall(r"(weir[a-z\\-]*)\(1\)", "".join(page.read_text() for page in pages.iterdir())):
        assert (pages / (referred.replace("\\", "") + ".1")).exists()


def test_bash_completes_commands_flags_and_values(prefix):
    script = """source "$0"; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1))
        _weir weir "${COMP_WORDS[COMP_CWORD]}" "${COMP_WORDS[COMP_CWORD - 1]}"; echo "${COMPREPLY[@]}" """
    for typed, completed in [("imp", "import"), ("topic write --foll", "--follow"), ("sql --format rf", "rfc4180")]:
        file = prefix / "share/bash-completion/completions/weir"
        assert run("bash", "-c", script, file, "weir", *typed.split()) == completed + "\n"


def test_bash_completes_a_file_whose_name_has_a_blank(prefix, tmp_path):
    (tmp_path / "my sums.sql").touch()
    script = """source "$0"; COMP_WORDS=(weir sql -f my); COMP_CWORD=3
        _weir weir my -f; printf '[%s]' "${COMPREPLY[@]}" """
    assert run("bash", "-c", script, prefix / "share/bash-completion/completions/weir", cwd=tmp_path) == "[my sums.sql]"


def test_the_npm_package_runs_the_manuals_example(serve, tmp_path):
    sdk, source, app = ROOT / "sdk/typescript", tmp_path / "source", tmp_path / "app"
    shutil.copytree(sdk, source, ignore=shutil.ignore_patterns("node_modules", "dist", "build", "*.tgz"))
    (source / "node_modules").symlink_to(sdk / "node_modules")
    app.mkdir()
    npm = ["npm", "--offline", "--no-audit", "--no-fund", "--cache", tmp_path / "cache"]
    run(*npm, "pack", "--pack-destination", app, cwd=source)
    # Its one dependency comes as a file too, so that no registry is asked.
    run(*npm, "pack", "--ignore-scripts", sdk / "node_modules/ws", cwd=app)
    shutil.rmtree(source)
    (app / "package.json").write_text("{}")
    run(*npm, "install", *app.glob("*.tgz"), cwd=app)

    server = serve("--allow-path", tmp_path)
    server.sql("create user ann password 'harbour-9'; alter group ADMINS add user ann")
    for month in ("may", "june"):
        server.run("export", "file", "parquet", "-s", "select 1 as boat", "-o", tmp_path / f"{month}.parquet")
    example = (ROOT / "docs/from-boilingdata.md").read_text().split("```js\n")[1].split("```")[0]
    example = example.replace("http://127.0.0.1:8765", server.http).replace("s3://harbour", str(tmp_path))
    imports, body = f"console.log = rows => console.info(JSON.stringify(rows));{example}".split(' from "weir-sdk";')
    (app / "module.mjs").write_text(f'{imports} from "weir-sdk";{body}')
    required = imports.replace("import {", "const {")
    (app / "common.cjs").write_text(f'{required} = require("weir-sdk"); (async () => {{{body}}})();')
    for program in ("module.mjs", "common.cjs"):
        rows = json.loads(run("node", program, cwd=app, env={**os.environ, "PASSWORD": "harbour-9"}))
        assert {Path(row["key"]).stem: row["count"] for row in rows} == {"may": 1, "june": 1}
