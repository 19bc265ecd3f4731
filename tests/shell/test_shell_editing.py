"""Typing: lines, colours, completion and history."""

import stat
import subprocess

import pytest
from terminal import eventually


@pytest.fixture(scope="module", autouse=True)
def tables(weir):
    weir.sql(
        """create table trips (id Int64, city Utf8, `fare paid` Double, primary key (id));
        create table `shop/stock` (sku Utf8, cost Int32, `a\\x1b[2Jb` Int32); create topic clicks"""
    )


def test_an_entry_runs_at_its_own_semicolon(shell):
    terminal = shell()
    assert terminal.values("select 'a;\nb' -- ;\n  , 2;") == [["a;\\nb", "2"]]
    assert terminal.run("$twice = ($n) -> {\nreturn 2 * $n;\n};") == "OK"
    assert terminal.values("select $twice(21);") == [["42"]]
    assert terminal.run("-- nothing") == ""


def test_an_earlier_line_can_be_edited(shell):
    terminal = shell()
    terminal.type("select 1\n+ 100")
    terminal.press("Up", "End", "7", "Down", "End")
    assert "117" in terminal.after(lambda: terminal.type(";\n"))


def test_ctrl_c_throws_away_what_is_typed_and_ctrl_d_leaves(shell):
    terminal = shell()
    terminal.type("select 'never\nclosed")
    terminal.wait_for("^closed")
    terminal.after(lambda: terminal.press("C-c"))
    assert terminal.values("select 1;") == [["1"]]
    terminal.press("C-d")
    terminal.wait_for("exit status 0")


def test_nothing_that_is_typed_ahead_is_lost(shell):
    terminal = shell()
    terminal.type("select 100 + 1;\nselect 100 + 2;\nselect 100 + 3;\n\\quit\n")
    terminal.wait_for("(?s)101.*102.*103.*exit status 0")


def test_a_paste_is_one_script(shell):
    terminal = shell()
    terminal.type("create table pasted (n Int32);\n\tselect nn from pasted;\n", bracketed=True)
    assert "Error: " in terminal.after(lambda: terminal.press("Enter"))
    assert "table `pasted` does not exist" in terminal.run("select * from pasted;")


def test_no_part_of_a_paste_runs_if_it_is_not_utf8(shell):
    terminal = shell()
    terminal.type("begin;\nselect 'caf\udce9';\n" + "create table leaked (n Int32);\n" * 400, bracketed=True)
    terminal.wait_for(r"none of it was run\s+^weir>")
    assert "does not exist" in terminal.run("select * from leaked;")


def test_a_paste_may_hold_commands(shell):
    terminal = shell()
    terminal.type("\\format csv\nselect 40\n+ 2;\nshow tables;\nselect nothing;\n\\quit\n", bracketed=True)
    shown = terminal.after(lambda: terminal.press("Enter"))
    assert "\n42\n" in shown and "shop/stock" in shown and "unknown column `nothing`" in shown


def test_an_unfinished_entry_says_what_it_lacks(shell):
    terminal = shell()
    terminal.type("select 'a\n")
    terminal.wait_for("a quote or a comment is open")
    terminal.type("', 1\n")
    terminal.wait_for("`;` ends the statement")
    terminal.press("Right", "\\;", "Left", "M-Enter", "+", "2")
    assert "│       3 │" in terminal.after(lambda: terminal.press("Enter"))
    assert "ends the statement" not in terminal.screen()


def test_a_file_is_read(shell, tmp_path):
    (tmp_path / "my sums.sql").write_text("$seven = 7;\nselect 6 * $seven")
    terminal = shell()
    assert "42" in terminal.after(lambda: terminal.type("\\read my\t\n"))
    assert terminal.values("\\read ~/my sums.sql") == [["42"]]
    assert terminal.values("select $seven;") == [["7"]]
    assert "cannot read the query from none.sql" in terminal.run("\\read none.sql")


def test_words_are_coloured_as_the_lexer_reads_them(shell):
    for environment, is_coloured in [({}, True), ({"NO_COLOR": "1"}, False)]:
        terminal = shell(**environment)
        terminal.type("select 'from', 12 -- where")
        terminal.wait_for("-- where")
        line = terminal.screen("-e").splitlines()[-1]
        styled = ["\x1b[34mselect", "\x1b[32m'from'", "\x1b[33m12", "\x1b[2m-- where"]
        assert all(part in line for part in styled) if is_coloured else "\x1b" not in line, repr(line)


def test_completion(shell):
    terminal = shell()
    terminal.run("$limit_of_fares = 5;")
    for typed, completed in [
        ("sel\t", "select"),
        ("SEL\t * fro\t tr\t", "SELECT * from trips"),
        ("select * from trips where ci\t", "select * from trips where city"),
        ("select * from trips as t where t.fa\t", "select * from trips as t where t.`fare paid`"),
        ("select sk\t", "select sku"),
        ("create table t (n Uui\t", "create table t (n Uuid"),
        ("select * from shop/st\t", "select * from `shop/stock`"),
        ("select * from `sh\t", "select * from `shop/stock`"),
        ("select * from `shop/stock` where `a\t", "select * from `shop/stock` where `a\\u001b[2Jb`"),
        ("select * from clicks where _off\t", "select * from clicks where _offset"),
        ("select * from `.sys/transf\t", "select * from `.sys/transfers`"),
        ("select String::SplitT\t", "select String::SplitToList"),
        ("select coale\t", "select coalesce"),
        ("select cast(1 as Uui\t", "select cast(1 as Uuid"),
        ("select $lim\t", "select $limit_of_fares"),
        ("select 'tr\t!", "select 'tr!"),
        ("\\desc\t cl\t", "\\describe clicks"),
        (".format rf\t", ".format rfc4180"),
    ]:
        terminal.type(typed)
        eventually(lambda wanted=f"weir> {completed}": terminal.last_line() == wanted, terminal.screen)
        terminal.after(lambda: terminal.press("C-c"))

    # The table comes after the cursor, and was made after the shell started.
    terminal.run("create table boats (cabins Int32, captain Utf8);")
    terminal.type("select  from boats")
    terminal.press(*["Left"] * len(" from boats"), "Tab")
    terminal.wait_for(r"^cabins +captain\nweir> select ca from boats")


def test_history_is_private_and_holds_no_password(shell, tmp_path):
    history = tmp_path / ".weir_history"
    history.touch(0o644)
    first, second = shell(), shell()
    first.run("select 'one',\n2;")
    assert second.run("create user ann password 'hunter2';") == "OK"
    assert "Error" in second.run("alter user ann pasword 'hunter2';")
    second.run("select 'other';")
    assert stat.S_IMODE(history.stat().st_mode) == 0o600
    assert "hunter2" not in history.read_text()

    third = shell()
    third.press("Up", "Up")
    assert "one" in third.after(lambda: third.press("Enter")).splitlines()[6]
    third.press("C-r", "o", "t", "h", "Enter")
    third.wait_for("│ other")


def test_the_history_can_be_moved_or_turned_off(shell, tmp_path):
    shell(WEIR_HISTORY="").run("select 1;")
    shell(WEIR_HISTORY=str(tmp_path / "own")).run("select 2;")
    assert not (tmp_path / ".weir_history").exists()
    assert "select 2;" in (tmp_path / "own").read_text()
    assert stat.S_IMODE((tmp_path / "own").stat().st_mode) == 0o600
    terminal = shell(WEIR_HISTORY=str(tmp_path / "no/such/file"))
    assert "The history will not be kept" in terminal.screen()
    assert terminal.values("select 3;") == [["3"]]


def test_commands(shell):
    terminal = shell()
    assert "\\timing [on|off]" in terminal.run("help")
    assert "shop/stock" in terminal.run("\\tables") and "trips" not in terminal.run(".tables shop")
    assert "Number of rows: 0" in terminal.run("\\d `shop/stock`;")
    assert terminal.run("\\d trps").endswith("did you mean `trips`?")
    assert terminal.run("\\tabels").endswith("did you mean `\\tables`?")
    assert terminal.run("\\help splittolist").startswith("String::SplitToList(")
    assert "trips" in terminal.run("\\explain select city from trips")
    assert "TableScan: trips" in terminal.run("explain select city\nfrom trips;")
    assert "output_rows" in terminal.run("explain analyze select city, count(*) from trips group by city;")
    assert "Error" not in terminal.run("\\explain insert into trips (id) values (1)")
    assert terminal.values("select count(*) from trips;") == [["0"]]
    assert "there are fitted, pretty" in terminal.run("\\format parquet")
    assert "from 1 to 10000" in terminal.run("\\rows 0")
    assert "in place of DECLARE" in terminal.run("declare $n as Int32; select $n;")

    assert "\nTime: " in terminal.after(lambda: terminal.type("select 1;\n"))
    assert terminal.run("\\timing") == "Timing is off."
    assert "Time: " not in terminal.after(lambda: terminal.type("select 1;\n"))
    terminal.type("exit\n")
    terminal.wait_for("exit status 0")


def test_without_a_terminal_the_input_is_a_script(weir):
    assert b"42" in weir.run(stdin=b"$n = 6;\nselect $n * 7")
    for script, complaint in [(b"select nothing", b"GENERIC_ERROR"), (b"", b"Usage: weir")]:
        done = subprocess.run(weir.command, input=script, capture_output=True, check=False)
        assert (done.returncode, done.stdout, complaint in done.stderr) == (1, b"", True)
