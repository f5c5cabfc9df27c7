"""Puts MiniLM's package in a folder, with real inputs and PyTorch's outputs as raw float32."""

import shutil
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "models"))
import zoo

folder = Path(sys.argv[1])
shutil.copytree(zoo.mlpackage("minilm"), folder / "model.mlpackage")
for name, values in (zoo.inputs("minilm") | zoo.expected("minilm")).items():
    values.astype("float32").tofile(folder / f"{name}.f32")
