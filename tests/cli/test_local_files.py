"""Where the user's folders are, and files that appear whole or not at all."""

from pathlib import Path

import pytest

from shapetune import local
from shapetune.disk import atomic_write


@pytest.mark.parametrize(
    ("environment", "data", "cache"),
    [
        ({}, "/home/u/.local/share/shapetune", "/home/u/.cache/shapetune"),
        ({"XDG_DATA_HOME": "/d", "XDG_CACHE_HOME": "relative"}, "/d/shapetune", "relative/shapetune"),
        ({"XDG_DATA_HOME": "/d", "SHAPETUNE_DATA": "~/d", "SHAPETUNE_CACHE": "/c"}, "/home/u/d", "/c"),
    ],
)
def test_the_folders_stay_where_earlier_releases_had_them(monkeypatch, environment, data, cache):
    for name, value in ({"HOME": "/home/u", "XDG_DATA_HOME": "", "XDG_CACHE_HOME": ""} | environment).items():
        monkeypatch.setenv(name, value)
    assert (local.default_data_folder(), local.cache_folder()) == (Path(data), Path(cache))


def test_a_write_that_fails_or_comes_second_changes_nothing(tmp_path):
    with atomic_write(file := tmp_path / "file", replace=False) as draft:
        draft.write_text("first")
        assert not file.exists()
    with pytest.raises(KeyboardInterrupt), atomic_write(file) as draft:
        draft.write_text("half")
        raise KeyboardInterrupt
    with pytest.raises(FileExistsError), atomic_write(file, replace=False) as draft:
        draft.write_text("second")
    assert (file.read_text(), file.stat().st_mode & 0o777, list(tmp_path.iterdir())) == ("first", 0o600, [file])
