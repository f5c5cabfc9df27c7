"""Rewrites the list of ONNX ops in docs/models.md from the importer's table."""

import re
import textwrap
from pathlib import Path

from aneext.importers.onnx import ops

page = Path(__file__).parents[1] / "docs" / "models.md"
listed = textwrap.fill(", ".join(ops.supported()) + ".", 100)
text = re.sub(
    r"(?s)(?<=<!-- onnx ops -->).*(?=<!-- end -->)", f"\n{listed}\n", page.read_text("utf-8")
)
page.write_text(text, "utf-8")
