"""The process that works beside an export."""

import os
import subprocess
import sys
import time
from functools import partial

import pytest

from evibag.pipeline.pools.lone_process import LoneProcess
from tests.bundles import refused


@pytest.mark.skipif(sys.platform != "linux", reason="workers are forked only on Linux")
def test_it_keeps_neither_side_from_forking():
    """In a process of its own, since other tests may leave a thread in this one."""
    program = """
from evibag.cas.base.parallel import may_fork
from evibag.pipeline.pools.lone_process import LoneProcess
with LoneProcess() as process:
    print(process.submit(may_fork).result(), may_fork())
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "True True\n"


def test_each_call_has_its_own_result_and_leaving_ends_the_process():
    with LoneProcess() as process:
        first, second = process.submit(partial(int, "7")), process.submit(os.getpid)
        worker = second.result()
        assert (first.done(), first.result()) == (True, 7)
        assert not process.submit(partial(time.sleep, 600)).done()
    with pytest.raises(ProcessLookupError):
        os.kill(worker, 0)


def test_a_failure_is_raised_without_its_text_and_a_death_is_named():
    with LoneProcess() as process:
        with refused("internal", "Unexpected ValueError"):
            process.submit(partial(int, "evidence")).result()
        for _ in range(2):
            with refused("batch.worker-lost", "--jobs 1"):
                process.submit(partial(os._exit, 9)).result()
