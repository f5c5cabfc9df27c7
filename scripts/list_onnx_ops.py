"""Writes the ONNX ops in docs/ops.md from the importer's table. With --check, only compares."""

import sys
import textwrap

from generated_docs import rewrite

from aneext.importers.onnx import ops

MARKER = "<!-- scripts/list_onnx_ops.py writes this list. -->\n"

if __name__ == "__main__":
    listed = textwrap.fill(", ".join(ops.supported()) + ".", 100)
    sys.exit(rewrite("ops.md", f"\n{listed}\n", after=MARKER, before="\n## "))
