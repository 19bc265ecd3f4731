"""Results on a terminal."""

import unicodedata
from pathlib import Path

from terminal import eventually

ROOT = Path(__file__).parents[2]
NUMBERS = "as_table(ListMap(ListFromRange(0, {}), ($n) -> (<|n: $n|>)))"


def cells_wide(line):
    return sum(2 if unicodedata.east_asian_width(letter) == "W" else 1 for letter in line)


def test_the_manual_shows_what_the_shell_prints(weir, shell):
    weir.run("import", "file", "csv", "-p", "trips", "--create", "--header", ROOT / "examples/trips.csv")
    shown = (ROOT / "docs/shell.md").read_text().split("```text\nweir> ")[1].split("\n```")[0]
    entry, result = shown.split(";\n")
    assert shell().run(entry + ";") == result


def test_values_and_counts(shell):
    terminal = shell()
    row = "select null, 'a b', Just(Date('2030-01-02')), [1, null], <|k: 'v'|>, Interval('PT90S');"
    assert terminal.values(row) == [["NULL", "a b", "2030-01-02", "[1,null]", '{"k":"v"}', "PT1M30S"]]
    assert terminal.run("create table counted (n Int32, m Int32, primary key (n), index by_m global on (m));") == "OK"
    assert terminal.run("select * from counted;").endswith("┘\n0 rows")
    assert terminal.run("insert into counted values (1, 1), (2, 2);") == "2 rows written"
    assert terminal.run("delete from counted where n = 1;") == "1 row deleted"


def test_a_long_result_shows_its_ends_and_its_count(shell):
    terminal = shell()
    query = f"select n from {NUMBERS.format(30000)} order by n;"
    shown = terminal.run(query)
    assert shown.endswith("\n30000 rows (40 shown)")
    terminal.run("\\rows 5")
    assert terminal.values(query) == [["0"], ["1"], ["2"], ["⋮"], ["29998"], ["29999"]]
    assert terminal.run(f"select n from {NUMBERS.format(5)};").endswith("┘\n5 rows")


def test_a_wide_result_fits_the_terminal_as_it_now_is(shell):
    terminal = shell(width=100)
    columns = ", ".join(f"'{'水' * 30}' as c{number}" for number in range(3))
    many = ", ".join(f"{number} as c{number}" for number in range(300))
    terminal.run(f"$wide = select {columns}; $many = select {many};")
    for width in (100, 41):
        terminal.tmux("resize-window", "-x", width)
        terminal.after(lambda: terminal.press("Enter"))
        for query in ("select * from $wide;", "select * from $many;"):
            *table, counts = terminal.run(query).splitlines()
            [used] = {cells_wide(line) for line in table}
            assert width - 25 < used <= width and "…" in table[4]
        assert counts.startswith("1 row, 300 columns (") and " c0 " in table[1] and " c299 " in table[1]


def test_no_format_lets_data_drive_the_terminal(shell):
    terminal = shell(width=200)
    terminal.run(r"$bad = 'a\x1b]2;owned\x07\u009b31m\rz'u;")
    for name in ("fitted", "pretty", "json-unicode", "csv", "rfc4180"):
        terminal.run(f"\\format {name}")
        shown = terminal.run(r"select $bad as `n\x1b]2;owned\x07`;")
        assert shown.count("]2;owned") >= 1 and "9b" in shown.lower() and "\\rz" in shown, shown
    assert "]2;owned" in terminal.run("select Unwrap(cast($bad as Int32), $bad);")
    assert "owned" not in terminal.tmux("display-message", "-p", "#{pane_title}")


def test_redirected_results_are_whole(shell, tmp_path):
    terminal = shell(redirect="> out")
    terminal.run(f"select n from {NUMBERS.format(100)};")
    terminal.run("\\format rfc4180")
    terminal.run(r"select 'a\rb' as c;")
    written = eventually((tmp_path / "out").read_bytes).decode()
    assert all(f"│ {n} " in written for n in range(100)) and written.endswith('c\n"a\rb"\n') and "\x1b" not in written
