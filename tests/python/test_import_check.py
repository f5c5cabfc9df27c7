"""The check of the order of Python's modules finds what it is meant to find."""

import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[2] / "scripts/check_imports.py"
EMPTY = ["__init__", "_program", "graph/__init__", "graph/a", "graph/b", "graph/sub/c"]
LAZY = "def f():\n    {}".format
TYPING = "if TYPE_CHECKING:\n    {}".format


@pytest.mark.parametrize(
    ("modules", "complaint"),
    [
        ({"_program": "from .graph import a", "graph/a": "from . import b"}, ""),
        ({"graph/a": "from .._program import compile"}, "a.py:1: graph may not use aneext._pro"),
        ({"graph/a": "from .. import _program"}, "graph may not use aneext._program"),
        ({"graph/a": "import aneext._program"}, "graph may not use aneext._program"),
        ({"graph/a": "from aneext import compile"}, "graph may not use aneext\n"),
        ({"graph/a": LAZY("from .._program import compile")}, "a.py:2: graph may not use"),
        ({"graph/a": TYPING("from .._program import Program")}, "a.py:2: graph may not use"),
        ({"graph/a": "from . import b", "graph/b": "from .a import x"}, "import cycle"),
        ({"graph/a": "from . import b", "graph/b": LAZY("from . import a")}, "import cycle"),
        ({"graph/a": "from . import b", "graph/b": TYPING("from . import a")}, ""),
        ({"graph/a": "from .sub.c import x", "graph/sub/__init__": "from .. import a"}, "cycle"),
        ({"novel": ""}, "novel is no known layer"),
    ],
)
def test_an_import_is_judged_by_its_layer_and_by_cycles(modules, complaint, tmp_path):
    for name, text in (dict.fromkeys(EMPTY, "") | modules).items():
        path = tmp_path / f"python/aneext/{name}.py"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    done = subprocess.run([sys.executable, SCRIPT, tmp_path], capture_output=True, text=True)
    assert done.returncode == bool(complaint)
    assert complaint in done.stderr
