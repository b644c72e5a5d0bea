import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from hpcstruct.runs.stop import StopRequest


@pytest.mark.parametrize("name", ["SIGUSR1", "SIGTERM", "SIGINT"])
def test_a_signal_sets_the_reason_and_its_handler_is_restored(name):
    number = signal.Signals[name]
    before = signal.getsignal(number)
    with StopRequest() as stop:
        assert stop.reason is None
        signal.raise_signal(number)
        signal.raise_signal(signal.SIGTERM)
        assert stop.reason == name
    assert signal.getsignal(number) == before


def test_the_budget_counts_from_creation():
    stop = StopRequest()
    time.sleep(0.02)
    stop.set_budget(0.01)
    assert stop.reason == "the time budget"
    for seconds in (1000, None):
        stop.set_budget(seconds)
        assert stop.reason is None


def test_another_thread_may_enter():
    def enter():
        with StopRequest() as stop:
            return stop.reason

    with ThreadPoolExecutor() as pool:
        assert pool.submit(enter).result() is None


def test_a_second_ctrl_c_ends_the_process_but_an_echo_does_not():
    program = """
import signal, sys, time
from hpcstruct.runs.stop import StopRequest
with StopRequest():
    signal.raise_signal(signal.SIGINT)
    signal.raise_signal(signal.SIGINT)
    print("numpy" in sys.modules, flush=True)
    time.sleep(1.1)
    signal.raise_signal(signal.SIGINT)
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, timeout=60)
    assert (done.returncode, done.stdout, done.stderr) == (-signal.SIGINT, b"False\n", b"")
