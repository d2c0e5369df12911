import pytest

from tests.support.home import file_device, target_spec


@pytest.fixture
def home(new_home):
    """The target "t" has the devices "d" and "e"."""
    return new_home().up(t=target_spec(d=file_device(), e=file_device()))


@pytest.fixture
def two_targets(new_home):
    """There are the devices t/d and u/d."""
    return new_home().up(t=target_spec(), u=target_spec())
