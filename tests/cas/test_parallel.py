"""In a process of its own, since a test's has threads and would never fork."""

import subprocess
import sys

SCRIPT = """
import os
from evibag import EvibagError
from evibag.cas.base import parallel

parallel.usable_cores, offset = lambda: 3, 100
found = list(parallel.in_parallel(lambda n: (n + offset, os.getpid()), range(10)))
assert [n for n, _ in found] == list(range(100, 110))
assert len({pid for _, pid in found} - {os.getpid()}) == 3
with parallel.one_core():
    assert set(parallel.in_parallel(lambda n: os.getpid(), range(10))) == {os.getpid()}
for fault in (lambda n: 1 / (n - 4), lambda n: n == 4 and os._exit(1)):
    try:
        list(parallel.in_parallel(fault, range(10)))
    except EvibagError as error:
        print(error.code)
try:
    os.wait()
except ChildProcessError:
    print("no child is left")
"""


def test_results_come_in_order_failures_are_raised_and_no_worker_is_left():
    done = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True)
    assert done.stdout.splitlines() == ["internal", "memory.exhausted", "no child is left"], done.stderr
