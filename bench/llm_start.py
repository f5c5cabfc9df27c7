"""One load of a language model and one answer, for `llm.py`, which starts this afresh."""

import json
import sys
import time

from footprint import peak_bytes

import aneext

started = time.perf_counter()
source, compress = sys.argv[1:]
# Python's own memory includes the libraries' code, but not the vocabulary.
import jinja2.sandbox  # noqa: E402, F401
import tokenizers  # noqa: E402, F401

if not source.endswith(".gguf"):
    from huggingface_hub import snapshot_download  # noqa: F401
load, python = aneext.llm.load, peak_bytes()

model = load(source, compress=compress or None, device="cpu")
stream = model.chat("Tell me a long story.", 64, temperature=0)
next(stream)
seconds = time.perf_counter() - started
list(stream)
cache = sum(memoryview(tensor).nbytes for tensor in model._session.cache.tensors.values())
print(json.dumps([seconds, python, peak_bytes(), model._open[0].size + cache]))
