"""The Makefile's choice of Python, on a PATH of stand-ins that build nothing."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]

# Questions go to a real Python in disguise. Everything else is only logged.
PYTHON = """#!/bin/sh
if [ "$1" = -c ]; then
  exec '{real}' -ISc "import platform, sys, sysconfig
sysconfig.get_config_vars()
sys.version_info, sys.base_prefix = (3, {minor}, 0), '{home}'
platform.machine = lambda: '{machine}'
{flaw}
$2"
fi
echo "{name} $*" >>'{log}'
if [ "$2" = venv ]; then
  mkdir -p "$3/bin" "$3/lib/python3.{minor}/site-packages/pip"
  ln -s '{path}' "$3/bin/python"
  for tool in ctest pytest; do ln -s '{path}' "$3/bin/$tool"; done
  exit {venv_status}
fi
"""


class Machine:
    """A Mac with a checkout, the system's tools and no Python."""

    def __init__(self, folder):
        self.bin, self.checkout, self.log = folder / "bin", folder / "a checkout", folder / "log"
        for name in ("cmake", "include", "python", "src"):
            (self.checkout / name).mkdir(parents=True)
        for name in ("CMakeLists.txt", "pyproject.toml"):
            (self.checkout / name).touch()
        shutil.copy(ROOT / "Makefile", self.checkout)
        (self.checkout / "scripts").symlink_to(ROOT / "scripts")
        self.bin.mkdir()
        for tool in ("bash", "find", "getconf", "ln", "make", "mkdir", "rm", "touch"):
            (self.bin / tool).symlink_to(shutil.which(tool))
        self.program("uname", "#!/bin/sh\necho Darwin\n")
        self.program("sysctl", "#!/bin/sh\necho 1\n")

    def program(self, name, text):
        (self.bin / name).write_text(text)
        (self.bin / name).chmod(0o755)

    def python(self, name, minor, *, machine="arm64", flaw="", venv_status=0):
        path = self.bin / name
        details = {"minor": minor, "machine": machine, "flaw": flaw, "venv_status": venv_status}
        places = {"real": sys.executable, "path": path, "home": f"/{name}", "log": self.log}
        self.program(name, PYTHON.format(name=name, **details, **places))

    def make(self, *arguments, fails=False):
        """The Pythons' commands, or if it fails, what it said."""
        self.log.write_text("")
        # macOS's make tells times apart only by the second.
        for path in [*self.checkout.glob(".venv*/.*"), *self.checkout.glob("*.t*")]:
            os.utime(path, (path.stat().st_mtime - 2,) * 2)
        done = subprocess.run(
            [self.bin / "make", *arguments],
            cwd=self.checkout,
            env={"PATH": str(self.bin)},
            capture_output=True,
            text=True,
        )
        assert (done.returncode != 0) == fails, done.stdout + done.stderr
        return done.stderr if fails else self.log.read_text().splitlines()

    def venvs(self):
        return [path.name for path in self.checkout.glob(".venv*")]


@pytest.fixture
def mac(tmp_path):
    return Machine(tmp_path)


def fresh_demo(name):
    install = "-m pip --disable-pip-version-check install ."
    return [f"{name} {words}" for words in ("-m venv .venv-demo", install, "examples/demo.py")]


@pytest.mark.parametrize(("goal", "need"), [("demo", "3.10 or later"), ("test", "3.11 to 3.13")])
def test_apples_python_alone_stops_at_once_with_advice(mac, goal, need):
    mac.python("python3", 9)
    (mac.bin / "python3.9").symlink_to("python3")
    advice = mac.make(goal, fails=True)
    assert need in advice and "brew install python@3.13" in advice
    assert advice.count("is Python 3.9, which is too old") == 1
    assert (mac.log.read_text(), mac.venvs()) == ("", [])


def test_linux_gets_advice_of_its_own(mac):
    mac.program("uname", "#!/bin/sh\necho Linux\n")
    advice = mac.make("demo", fails=True)
    assert "no Python on the PATH" in advice and "apt-get install python3-venv" in advice


@pytest.mark.parametrize("minor", [10, 12, 15])
def test_a_newer_python_beside_apples_is_used_and_its_venv_kept(mac, minor):
    mac.python("python3", 9)
    mac.program("python3.11", "#!/bin/sh\nexit 127\n")  # As pyenv has for one that is not chosen.
    mac.python(f"python3.{minor}", minor)
    assert mac.make("demo") == fresh_demo(f"python3.{minor}")
    mac.python("python3.13", 13)
    assert mac.make("demo") == [f"python3.{minor} examples/demo.py"]


@pytest.mark.parametrize(
    ("traits", "words"),
    [
        ({"machine": "x86_64"}, "is built for x86_64"),
        ({"flaw": "sys.modules['ensurepip'] = None"}, "venv module"),
        ({"flaw": "import os; os.path.exists = lambda _: False"}, "headers"),
        ({"flaw": "sysconfig.get_config_vars()['Py_GIL_DISABLED'] = 1"}, "standard CPython"),
        ({"venv_status": 1}, "could not make a venv"),
    ],
)
def test_a_python_of_the_right_version_can_be_unsuitable(mac, traits, words):
    mac.python("python3", 13, **traits)
    assert words in mac.make("test", fails=True)
    assert mac.venvs() == []


@pytest.mark.parametrize("damage", ["too old", "gone", "upgraded", "half made"])
def test_a_wrong_venv_is_replaced(mac, damage):
    mac.python("python3", 11)
    mac.make("demo")
    mac.python("python3.12", 12)
    if damage == "gone":
        (mac.bin / "python3").unlink()
    elif damage == "half made":
        (mac.checkout / ".venv-demo/.unfinished").touch()
    else:
        mac.python("python3", 9 if damage == "too old" else 13)
    (mac.checkout / ".venv-demo/leftover").touch()
    assert mac.make("demo") == fresh_demo(
        "python3.12" if damage in ("gone", "too old") else "python3"
    )
    assert not (mac.checkout / ".venv-demo/leftover").exists()


def test_a_working_venv_of_the_users_own_is_kept(mac):
    mac.python("python3", 12)
    subprocess.run([mac.bin / "python3", "-m", "venv", mac.checkout / ".venv"], check=True)
    (mac.checkout / ".venv/mine").touch()
    assert "--editable" in mac.make("dev")[-1]
    assert (mac.checkout / ".venv/mine").exists()


def test_a_useless_venv_goes_even_with_nothing_to_replace_it(mac):
    mac.python("python3", 9)
    subprocess.run([mac.bin / "python3", "-m", "venv", mac.checkout / ".venv-demo"], check=True)
    mac.make("demo", fails=True)
    assert mac.venvs() == []


def test_the_python_that_is_named_is_the_one_used(mac):
    for name, minor in [("python3", 12), ("other", 12), ("old", 9)]:
        mac.python(name, minor)
    assert mac.make("dev", "PYTHON=other")[0] == "other -m venv .venv"
    # The venv's own python3 comes first on the Makefile's PATH.
    (mac.checkout / ".venv/bin/python3").symlink_to("python")
    assert "old is Python 3.9" in mac.make("dev", "PYTHON=old", fails=True)
    assert "absent does not run" in mac.make("dev", "PYTHON=absent", fails=True)
    [build] = mac.make("dev", "PYTHON=other")
    assert "--editable" in build
    venv, pip, group, build = mac.make("dev", "PYTHON=python3")
    assert venv == "python3 -m venv .venv" and "pip>=" in pip and "--group build" in group


def test_the_tests_get_a_python_that_their_packages_have_wheels_for(mac):
    mac.python("python3", 14)
    mac.python("python3.10", 10)
    assert mac.make("dev")[0] == "python3 -m venv .venv"
    assert "3.14, for which some of the tests' packages have no wheel" in mac.make(
        "test", fails=True
    )
    assert mac.venvs() == [".venv"]
    mac.python("python3.13", 13)
    commands = mac.make("test")
    assert commands[0] == "python3.13 -m venv .venv"
    for words in ("--group test", "ANEEXT_TESTS=ON", "--test-dir build/dev", "tests/macos"):
        assert any(words in command for command in commands), words
    assert mac.make("demo") == fresh_demo("python3.13")


def test_the_oldest_python_is_the_packages(mac):
    text = (ROOT / "pyproject.toml").read_text("utf-8")
    [oldest] = re.findall(r'requires-python = ">=(.*)"', text)
    assert f"needs Python {oldest} or later" in mac.make("demo", fails=True)
