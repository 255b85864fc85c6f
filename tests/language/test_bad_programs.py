"""Each model in bad/ stands beside the messages that it must give, and no others."""

from pathlib import Path

import pytest

import pgmlang

FOLDER = Path(__file__).parent / "bad"


@pytest.mark.parametrize("name", sorted(path.name for path in FOLDER.glob("*.pgm")))
def test_messages(name, monkeypatch):
    monkeypatch.chdir(FOLDER)
    with pytest.raises(pgmlang.Error) as caught:
        pgmlang.load(name)
    assert f"{caught.value}\n" == Path(name).with_suffix(".txt").read_text()
