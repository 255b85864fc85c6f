import pytest


@pytest.fixture(autouse=True)
def interpreted_unless_asked(interpreted):
    pass
