import pytest


@pytest.fixture
def save(tmp_path):
    def write(contents, name="table.csv"):
        path = tmp_path / name
        path.write_bytes(contents.encode() if isinstance(contents, str) else contents)
        return path

    return write
