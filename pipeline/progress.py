"""A bar with rate and time left on a terminal, and a plain line now and then elsewhere."""

import re
import shutil
import sys
import threading
import time

from evenshard.common.formatting import in_bytes

_BAR = 24


def printable(text: str) -> str:
    """Names and labels must not steer the terminal."""
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\ud800-\udfff]", lambda match: ascii(match[0])[1:-1], text)


def in_time(seconds: float) -> str:
    if seconds < 60:
        return f"{seconds:.1f} s" if seconds < 10 else f"{seconds:.0f} s"
    minutes = int(seconds // 60)
    return f"{minutes} min {int(seconds % 60)} s" if minutes < 60 else f"{minutes // 60} h {minutes % 60} min"


class Progress:
    def __init__(self, quiet: bool) -> None:
        self._quiet, self._terminal = quiet, sys.stderr.isatty()
        self._lock = threading.Lock()
        self._phases: dict[str, list[float]] = {}  # done, total, start
        self._shown = time.monotonic()
        self._draw("listing")

    def advance(self, phase: str, done: int, total: int) -> None:
        with self._lock:
            now = time.monotonic()
            state = self._phases.setdefault(phase, [0, 0, now])
            state[0], state[1] = state[0] + done, state[1] + total
            if not done:
                return
            # A runner may repeat work, and so report it twice.
            share = min(1, state[0] / max(state[1], 1))
            if now - self._shown < (0.1 if self._terminal else 10) and state[0] != state[1]:
                return
            self._shown, spent = now, max(now - state[2], 1e-3)
            text = f"{share:4.0%} of {in_bytes(state[1])}, {in_bytes(state[0] / spent)}/s"
            if 0 < share < 1:
                text += f", {in_time(spent * (1 - share) / share)} left"
            if self._terminal:
                self._draw(f"{phase} [{'#' * int(share * _BAR):-<{_BAR}}] {text}")
            else:
                self.say(f"{phase}: {text.strip()}")

    def _draw(self, line: str) -> None:
        if self._terminal and not self._quiet:
            print(
                f"\r{line[: shutil.get_terminal_size().columns - 1]}\x1b[K",
                end="",
                file=sys.stderr,
                flush=True,
            )

    def close(self) -> None:
        self._draw("")

    def say(self, text: str) -> None:
        if not self._quiet:
            print(printable(text), file=sys.stderr, flush=True)
