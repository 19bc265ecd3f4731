"""A shell in a tmux of its own, which is typed at and read as a person would."""

import os
import re
import shlex
import subprocess
import time

PROMPT = re.compile(r"^weir(?: \([a-z ]+\))?> ?", re.MULTILINE)


def eventually(attempt, explain=lambda: ""):
    deadline = time.monotonic() + 60
    while not (found := attempt()):
        assert time.monotonic() < deadline, explain()
        time.sleep(0.02)
    return found


class Terminal:
    def __init__(self, home, command, width, environment, redirect):
        self.socket = home / f"tmux-{time.monotonic_ns() % 10**9}"
        # The process writes its id, and the pane stays to show how it ended.
        own = shlex.join(["sh", "-c", f'echo $$ > "$0"; exec "$@" {redirect}', f"{self.socket}.pid", *command])
        script = f'trap : INT; {own}; echo "exit status $?"; exec cat'
        self.environment = {"PATH": os.environ["PATH"], "HOME": str(home), "LANG": "C.UTF-8", **environment}
        self.tmux("-u", "-f", "/dev/null", "new-session", "-d", "-x", width, "-y", 200, "sh", "-c", script)
        self.wait_for(r"^weir>$|^exit status|^Password")

    def tmux(self, *arguments, stdin=""):
        command = ["tmux", "-S", self.socket.name, *map(str, arguments)]
        options = {"env": self.environment, "cwd": self.socket.parent, "capture_output": True}
        options |= {"encoding": "utf-8", "errors": "surrogateescape"}
        return subprocess.run(command, input=stdin, check=True, **options).stdout

    @property
    def pid(self):
        return int(self.socket.with_suffix(".pid").read_text())

    def screen(self, *flags):
        lines = self.tmux("capture-pane", "-p", "-S", "-", *flags).splitlines()
        return "\n".join(line.rstrip() for line in lines).rstrip()

    def last_line(self):
        return self.screen().splitlines()[-1]

    def wait_for(self, pattern):
        return eventually(lambda: re.search(pattern, self.screen(), re.MULTILINE), self.screen)

    def type(self, text, *, bracketed=False):
        self.tmux("load-buffer", "-", ";", "paste-buffer", *["-p"] * bracketed, stdin=text)

    def press(self, *keys):
        self.tmux("send-keys", *keys)

    def after(self, action):
        """The prompt's line and all that follows it, from an action up to the next prompt."""
        prompts = len(PROMPT.findall(self.screen()))
        action()

        def finished():
            parts = PROMPT.split(self.screen("-J"))
            return len(parts) > prompts + 1 and not parts[-1] and [parts[prompts]]

        return eventually(finished, self.screen)[0].rstrip()

    def run(self, text):
        """What an entry prints, but for its time."""
        lines = self.after(lambda: self.type(text + "\n")).splitlines()[text.count("\n") + 1 :]
        return "\n".join(line for line in lines if not line.startswith("Time: "))

    def values(self, text):
        """The cells of a fitted result."""
        shown = self.run(text)
        assert "┤" in shown, shown
        return [[cell.strip() for cell in line.split("│")[1:-1]] for line in shown.splitlines()[4:-2]]
