import pytest

from tests.rocksdb.support import Site


@pytest.fixture
def site(new_home):
    return Site(new_home())


@pytest.fixture
def other_machine(tmp_path):
    """It has no witness of the pool."""
    return {"XDG_STATE_HOME": str(tmp_path / "other")}
