import pytest


@pytest.fixture(autouse=True)
def cache_folder(tmp_path_factory, monkeypatch):
    """Gives each test a compile cache of its own."""
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("TVMX_CACHE_DIR", str(folder))
    monkeypatch.delenv("TVMX_CACHE_MB", raising=False)
    return folder
