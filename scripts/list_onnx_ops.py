"""Writes the ONNX ops in docs/models.md from the importer's table. With --check, only compares."""

import sys
import textwrap

from generated_docs import rewrite

from aneext.importers.onnx import ops

if __name__ == "__main__":
    listed = textwrap.fill(", ".join(ops.supported()) + ".", 100)
    sys.exit(
        rewrite("models.md", f"\n{listed}\n", after="<!-- onnx ops -->", before="<!-- end -->")
    )
