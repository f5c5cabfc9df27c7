"""Writes the list of ATen ops that ends docs/ops.md. With --check, only compares them."""

import sys
import textwrap

from generated_docs import rewrite

from aneext.importers.pytorch.decomposing import supported

MARKER = "<!-- scripts/torch_docs.py writes everything below. -->\n"

if __name__ == "__main__":
    names = textwrap.fill(", ".join(f"`{name}`" for name in supported()), 100)
    sys.exit(rewrite("ops.md", f"\n{names}\n", after=MARKER))
