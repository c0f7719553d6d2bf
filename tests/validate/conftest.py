import pytest

from tests.corpus import LEGACY
from tools.run_builder import RunBuilder


@pytest.fixture
def builder(tmp_path):
    """Its documents conform to the installed RAES, so these tests run under each supported release."""
    return RunBuilder(tmp_path / "run", legacy=LEGACY)
