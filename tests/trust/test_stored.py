"""A database and a dump that an earlier version wrote open whole, and damage to them never bends an answer."""

import json
import shutil
import zlib
from pathlib import Path

import pytest
from survey import attempt, survey

STORED = Path(__file__).parent / "version_1"
ANSWERS = json.loads((STORED / "answers.json").read_text())
FILES = sorted(str(path.relative_to(STORED / "store")) for path in (STORED / "store").rglob("*") if path.is_file())


@pytest.fixture
def data(tmp_path):
    shutil.copytree(STORED / "store", tmp_path / "db/store")
    yield tmp_path / "db"
    attempt(tmp_path / "db", "stop")


def run(data, *arguments, stdin=b""):
    status, output, errors = attempt(data, *arguments, stdin=stdin)
    assert status == 0, errors
    return output


def restored(dump, data):
    run(data, "tools", "restore", "-p", ".", "-i", dump, "--with-users")
    return data


def contents(data):
    return {path: path.read_bytes() for path in (data / "store").rglob("*") if path.is_file()}


def flip(path, share=0.3):
    stored = bytearray(path.read_bytes())
    stored[int(len(stored) * share)] ^= 0x10
    path.write_bytes(stored)


def cut(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 3 // 4])


@pytest.mark.parametrize("source", ["store", "dump"])
def test_it_opens_whole_and_goes_on_working(source, data, tmp_path, serve):
    data = data if source == "store" else restored(STORED / "dump", tmp_path / "restored")
    assert survey(data) == ANSWERS
    assert run(data, "check") == ""

    sql = lambda text: run(data, "sql", "--format", "csv", "-s", text)
    assert sql("insert into `shop/orders` (code) values ('new') returning id, qty, paid") == "301,1,false\n"
    assert "by_code" in attempt(data, "sql", "-s", "insert into `shop/orders` (code) values ('c1')")[2]
    assert sql("select count(*) from `shop/orders/changes`") == f"{len(ANSWERS['changes']) + 1}\n"
    sql("alter transfer `shop/pump` set (state = 'ACTIVE')")
    run(data, "transfer", "wait", "shop/pump")
    assert sql("select * from `shop/readings` where n > 21") == "22,19\n"
    assert run(data, "topic", "read", "shop/sensors", "-c", "late", "--commit", "false") == "oops"

    server = serve()
    server.stop()
    server.command[-1] = str(data)
    server.start()
    (tmp_path / "password").write_text("high water")
    as_ann = ["-e", server.grpc, "--user", "ann", "--password-file", tmp_path / "password", "sql", "--format", "csv"]
    assert run(data, *as_ann, "-s", "select count(*) from `shop/orders`") == "291\n"
    assert attempt(data, *as_ann, "-s", "select * from `shop/notes`")[0] == 1


def test_a_newer_format_is_refused_untouched(data):
    log = data / "store/log"
    header = b"WEIRLOG\0" + (2).to_bytes(4, "little")
    log.write_bytes(header + zlib.crc32(header).to_bytes(4, "little") + log.read_bytes()[16:])
    before = contents(data)
    for command in (["sql", "-s", "select 1"], ["check"]):
        status, _, errors = attempt(data, *command)
        assert status == 1 and "version 2" in errors and "upgrade Weir" in errors
    assert contents(data) == before


@pytest.mark.parametrize(("name", "harm"), [(name, (flip, cut, Path.unlink)[at % 3]) for at, name in enumerate(FILES)])
def test_damage_is_named_and_the_rest_is_saved(name, harm, data, tmp_path):
    harm(data / "store" / name)
    status, report, _ = attempt(data, "check", "--save", tmp_path / "saved")
    answers = survey(data)
    failed = {question for question in ANSWERS if answers[question] != ANSWERS[question]}
    assert all(name in answers[question] for question in failed), answers
    assert (status, name in report) == ((0, False) if name in ("durable", "log.spare") else (1, True))

    saved = survey(restored(tmp_path / "saved", tmp_path / "restored"))
    changed = {question for question in ANSWERS if saved[question] != ANSWERS[question]}
    if "Lost: no" in report or not report:
        assert not changed
    else:
        assert changed and len(changed) <= 4
    for question in changed - {"sensors", "changes", "view", "covering index", "dead letters"}:
        assert set(saved[question]) < set(ANSWERS[question])


def test_messages_before_a_damaged_block_move_up_with_their_consumers(data, tmp_path):
    write = ["topic", "write", "q", "--format", "newline-delimited"]
    run(data, "sql", "-s", "create topic q (consumer c)")
    before = set(contents(data))
    run(data, *write, stdin=b"a\nb\n")
    run(data, *write, stdin=b"x" * 2_000_000)
    run(data, *write, stdin=b"c\n")
    run(data, "topic", "consumer", "offset", "commit", "q", "--consumer", "c", "--partition", "0", "--offset", "1")
    flip(max(set(contents(data)) - before, key=lambda path: path.stat().st_size))
    assert "Lost: offsets 2 to 2 of partition 0." in attempt(data, "check", "--save", tmp_path / "saved")[1]

    new = restored(tmp_path / "saved", tmp_path / "restored")
    assert run(new, "sql", "--format", "csv", "-s", "select _offset, _data from q") == '1,"a"\n2,"b"\n3,"c"\n'
    assert run(new, "topic", "read", "q", "-c", "c", "--format", "newline-delimited", "--to-end") == "b\nc\n"
    run(new, "stop")


def test_a_database_that_cannot_open_is_saved_as_it_was_before_the_damage(data, tmp_path):
    (data / "store/log.spare").unlink()
    log = data / "store/log"
    log.write_bytes(log.read_bytes()[:-40])
    before = contents(data)
    status, _, errors = attempt(data, "sql", "-s", "select 1")
    assert status == 1 and "store/log: it is cut short" in errors and "weir check --save" in errors

    status, report, _ = attempt(data, "check", "--save", tmp_path / "saved")
    assert status == 1 and "Lost: the last commit." in report
    assert contents(data) == before
    assert survey(restored(tmp_path / "saved", tmp_path / "restored")) == ANSWERS | {"sensors": ANSWERS["sensors"][:-1]}
