import pytest


@pytest.fixture(autouse=True)
def cache_folder(tmp_path_factory, monkeypatch):
    """Gives each test a compile cache of its own."""
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("TVMX_CACHE_DIR", str(folder))
    monkeypatch.delenv("TVMX_CACHE_MB", raising=False)
    return folder


@pytest.hookimpl(trylast=True)
def pytest_sessionfinish(session):
    """A file that is skipped whole, for want of an extra, is a target that passes."""
    skipped = session.config.pluginmanager.get_plugin("terminalreporter").stats.get("skipped")
    if skipped and session.exitstatus == pytest.ExitCode.NO_TESTS_COLLECTED:
        session.exitstatus = pytest.ExitCode.OK
