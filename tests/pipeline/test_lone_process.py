"""The process that works beside an export."""

import os
import sys
import time
from functools import partial

import pytest

from evibag.cas.base.forking import may_fork
from evibag.pipeline.pools.lone_process import LoneProcess
from tests.bundles import refused


@pytest.mark.skipif(sys.platform != "linux", reason="workers are forked only on Linux")
def test_it_keeps_neither_side_from_forking():
    if not may_fork():
        pytest.skip("another test has left a thread")
    with LoneProcess() as process:
        assert (process.submit(may_fork).result(), may_fork()) == (True, True)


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
