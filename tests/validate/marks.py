import pytest
from raes_contracts import contracts


def needs(name):
    return pytest.mark.skipif(not hasattr(contracts, name), reason="this RAES release does not have the check")
