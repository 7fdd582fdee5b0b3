import logging
import os
import sys

import pytest

from cpl_jax.progress import Progress

termios = pytest.importorskip("termios", reason="needs a POSIX terminal")


@pytest.mark.parametrize(("size", "bar"), [((24, 80), True), ((0, 0), False)])
def test_a_terminal_gets_a_bar_and_one_without_a_size_gets_lines(monkeypatch, caplog, size, bar):
    caplog.set_level(logging.INFO, "cpl_jax")
    screen, terminal = os.openpty()
    termios.tcsetwinsize(terminal, size)
    with open(screen, "rb") as shown, open(terminal, "w", encoding="utf-8") as stderr:
        monkeypatch.setattr(sys, "stderr", stderr)
        with Progress("learning", 2) as progress:
            progress.advance(2, note="loss 7", always=True)
        print("end", file=stderr, flush=True)
        first_line = shown.readline().decode()
    assert ("| 2/2, loss 7" in first_line) == bar
    assert caplog.messages == ([] if bar else ["learning 2/2, loss 7"])
