import pytest
from terminal import Terminal


@pytest.fixture
def shell(weir, tmp_path):
    """Opens a shell with `tmp_path` as its home: on the module's database, or with another command."""
    opened = []

    def start(*command, width=80, redirect="", **environment):
        opened.append(Terminal(tmp_path, [*map(str, command or weir.command)], width, environment, redirect))
        return opened[-1]

    yield start
    for terminal in opened:
        terminal.tmux("kill-server")
