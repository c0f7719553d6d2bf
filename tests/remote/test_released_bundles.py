import pytest

import evibag
from evibag import Trust
from tests.test_released_formats import BUNDLES


@pytest.mark.parametrize(("folder", "name", "expected"), BUNDLES)
def test_a_released_bundle_is_pushed_and_pulled_whole(folder, name, expected, s3):
    trust = Trust.of(pin=expected["root"])
    pulled = evibag.pull(evibag.push(folder / name, s3.url, trust).url, name, trust)
    assert pulled.path.read_bytes() == (folder / name).read_bytes()
