import pytest

from tests.faults.yard import Yard


@pytest.fixture
def yard(rig):
    return Yard(rig)
