"""Transactions, cancelling, and servers that come and go under an open shell."""

import os
import re
import shutil
import signal

import pytest
from terminal import eventually

NUMBERS = "$t = select n from as_table(ListMap(ListFromRange(0, 100000), ($n) -> (<|n: $n|>)));"
ENDLESS = "select count(*) from $t as a cross join $t as b cross join $t as c where a.n * b.n % 7 = c.n - 200000;"
OPEN, FAILED = "weir (transaction)>", "weir (failed transaction)>"


@pytest.fixture(scope="module")
def server(serve, tmp_path_factory):
    server = serve()
    server.password = tmp_path_factory.mktemp("login") / "password"
    server.password.write_text("harbour-9")
    server.run("user", "create", "ann", "--admin", "--password-file", server.password)
    return server


@pytest.fixture(params=["local", "network"])
def session(request, weir, server, shell):
    """A shell, and another way to its database, which has the table `stock`."""
    is_local = request.param == "local"
    database = weir if is_local else server
    database.sql("drop table if exists stock; create table stock (id Int32, qty Int32, primary key (id))")
    database.sql("insert into stock values (1, 10)")
    login = [os.environ["WEIR"], "-e", server.grpc, "--user", "ann", "--password-file", server.password]
    return shell(*([] if is_local else login)), database


@pytest.fixture
def own(weir, tmp_path):
    """A database whose background server no other test needs."""
    own = type(weir)(tmp_path / "data")
    own.servers = lambda: re.findall(r"as process (\d+)", (tmp_path / "data/run/server.log").read_text())
    own.is_served = (tmp_path / "data/run/socket").exists
    yield own
    own.run("stop")


def test_commit_and_rollback(session):
    terminal, database = session
    assert (terminal.run("begin;"), terminal.last_line()) == ("", OPEN)
    terminal.run("update stock set qty = qty + 1;")
    assert "did you mean `qty`" in terminal.run("select qtty from stock;")
    assert (terminal.values("select qty from stock;"), terminal.last_line()) == ([["11"]], OPEN)
    assert "already open" in terminal.run("begin;")
    assert database.rows("select qty from stock") == [(10,)]
    assert (terminal.run("commit;"), terminal.last_line()) == ("Committed.", "weir>")
    assert database.rows("select qty from stock") == [(11,)]

    terminal.run("begin; delete from stock; create table extra (n Int32);")
    assert terminal.run("insert into extra values (1); rollback;") == "1 row written\nRolled back."
    assert "does not exist" in terminal.run("select * from extra;")
    terminal.run("delete from stock; rollback;")
    assert "no transaction is open" in terminal.run("commit;")
    assert database.rows("select qty from stock") == [(11,)]


def test_a_conflict_commits_nothing(session):
    terminal, database = session
    terminal.run("begin; update stock set qty = qty + 1;")
    database.sql("update stock set qty = 50")
    assert (terminal.run("commit;")[:6], terminal.last_line()) == ("Error:", "weir>")
    assert database.rows("select qty from stock") == [(50,)]


def test_nothing_runs_after_a_failure_until_the_transaction_is_ended(session):
    terminal, database = session
    terminal.run("begin; insert into stock values (2, 0);")
    assert "rolled back" in terminal.run("insert into stock values (1, 0);")
    assert ("end it with ROLLBACK" in terminal.run("delete from stock;"), terminal.last_line()) == (True, FAILED)
    assert ("nothing was committed" in terminal.run("commit;"), terminal.last_line()) == (True, "weir>")
    assert database.rows("select * from stock") == [(1, 10)]


def test_ctrl_c_cancels_the_statement_and_not_the_shell(session):
    terminal, _ = session
    terminal.run(NUMBERS)

    def cancel(text, sign):
        terminal.type(f"select '{sign}' || '!'; {text}\n")
        terminal.wait_for(f"{sign}!")
        return terminal.after(lambda: terminal.press("C-c"))

    assert "Error: the command was cancelled" in cancel(ENDLESS, "alone")
    terminal.run("begin; delete from stock;")
    assert ("rolled back" in cancel(ENDLESS, "within"), terminal.last_line()) == (True, FAILED)
    terminal.run("rollback;")
    assert terminal.values("select qty from stock;") == [["10"]]

    terminal.run("\\format csv")
    terminal.type("select a.n + 70000 from $t as a cross join $t as b;\n")
    terminal.wait_for(r"^7\d{4}$")
    terminal.press("C-c")
    terminal.wait_for(r"^Error: the command was cancelled\nweir>\Z")


def test_a_silent_server_does_not_trap_the_shell(serve, shell):
    server = serve("--anonymous")
    terminal = shell(os.environ["WEIR"], "-e", server.grpc)
    server.process.send_signal(signal.SIGSTOP)
    terminal.type("select * from \t1")
    terminal.wait_for(r"^weir> select \* from 1$")
    terminal.after(lambda: terminal.press("C-c"))

    terminal.type("\\rows 7\nselect 1;", bracketed=True)
    terminal.press("Enter")
    terminal.wait_for("up to 7")
    eventually(lambda: terminal.press("C-c") or "stopped waiting for the server" in terminal.screen())
    server.process.send_signal(signal.SIGCONT)
    terminal.type("select 40 + 2;\n")
    terminal.wait_for(" 42 ")


def test_an_idle_server_exits_unless_a_transaction_is_open(own, shell):
    terminal = shell(*own.command, "--idle-exit", "1s")
    terminal.run("create table t (n Int32); $kept = 7;")
    eventually(lambda: not own.is_served())
    terminal.run("begin; insert into t values ($kept);")
    other = type(own)(own.command[-1] + "-clock")
    # Another server with the same setting comes and goes meanwhile.
    other.run("--idle-exit", "2s", "sql", "-s", "select 1")
    eventually(lambda: not os.path.exists(other.command[-1] + "/run/socket"))
    assert terminal.run("commit;") == "Committed."
    assert own.rows("select n from t") == [(7,)]

    terminal.run("begin; delete from t;")
    os.kill(terminal.pid, signal.SIGKILL)
    eventually(lambda: not own.is_served())
    assert own.rows("select n from t") == [(7,)]


@pytest.mark.parametrize("ending", ["stop", "kill"])
def test_a_transaction_does_not_outlive_its_server(own, shell, ending):
    terminal = shell(*own.command)
    terminal.run("create table t (n Int32); begin; insert into t values (1);")
    if ending == "stop":
        own.run("stop")
    else:
        os.kill(int(own.servers()[-1]), signal.SIGKILL)
    assert ("rolled back" in terminal.run("insert into t values (2);"), terminal.last_line()) == (True, FAILED)
    terminal.run("rollback;")
    assert terminal.values("select count(*) from t;") == [["0"]]


def test_the_binary_is_upgraded_under_the_shell(own, shell, tmp_path):
    installed = tmp_path / "weir"
    shutil.copy(os.environ["WEIR"], installed)
    terminal = shell(installed, *own.command[1:])
    installed.unlink()
    installed.symlink_to(os.path.abspath(os.environ["WEIR"]))
    own.run("stop")
    assert terminal.values("select 1;") == [["1"]]
    assert terminal.values("select 2;") == [["2"]]
    assert len(own.servers()) == 2


def test_an_idle_transaction_is_rolled_back_and_leaving_rolls_back(serve, shell):
    server = serve("--anonymous", "--max-idle-transaction", "1s")
    terminal = shell(os.environ["WEIR"], "-e", server.grpc)
    assert server.grpc in terminal.screen()
    terminal.run("create table t (n Int32); begin; insert into t values (1);")
    # Each refused BEGIN asks nothing of the server, so the transaction stays idle.
    eventually(lambda: "it was idle for 1 s" in terminal.run("begin;"))
    terminal.run("rollback; begin; insert into t values (2);")
    terminal.press("C-d")
    terminal.wait_for("The open transaction was rolled back.\nexit status 0")
    assert server.rows("select count(*) from t") == [(0,)]


def test_logging_in(server, shell):
    login = [os.environ["WEIR"], "-e", server.grpc]
    shell(*login).wait_for("(?s)needs a login.*exit status 1")
    server.sql("create user bo password 'pilot-7'; create table open (n Int32); create table closed (m Int32)")
    server.sql("grant select on open to bo")
    terminal = shell(*login, "--user", "bo")
    terminal.type("pilot-7\n")
    terminal.wait_for("^weir>$")
    terminal.type("select * from \t")
    terminal.wait_for("^weir> select \\* from open$")
    terminal.after(lambda: terminal.press("C-c"))

    # A new password ends the user's tokens, even if it is the same.
    server.sql("alter user bo password 'pilot-7'")
    assert "will log in again" in terminal.run("select 1;")
    assert terminal.values("select 1;") == [["1"]]
