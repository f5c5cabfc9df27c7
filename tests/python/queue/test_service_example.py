import subprocess
import sys
from pathlib import Path

EXAMPLE = Path(__file__).parents[3] / "examples" / "asyncio_service.py"


def test_the_service_answers_its_own_clients():
    done = subprocess.run([sys.executable, EXAMPLE], capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stderr) == (0, "")
    serving, answers, refusal = done.stdout.splitlines()
    assert serving.startswith("Serving on 127.0.0.1:")
    assert answers.startswith("32 of 32 ")
    assert "'error'" in refusal and "(1, 64)" in refusal
