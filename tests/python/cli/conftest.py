import pytest

from aneext.cli import main


@pytest.fixture
def here(capsys, tmp_path, monkeypatch):
    """Runs a command in this process, in a folder of its own: its exit code, stdout and stderr."""
    monkeypatch.chdir(tmp_path)
    return lambda *arguments: (main([str(word) for word in arguments]), *capsys.readouterr())
