import pytest


@pytest.fixture(autouse=True)
def _empty_cache(tmp_path, monkeypatch):
    """Each test compiles from scratch, and can see what it leaves in temporary folders."""
    monkeypatch.setenv("ANEEXT_CACHE_DIR", str(tmp_path / "cache"))
    (tmp_path / "tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "tmp"))
