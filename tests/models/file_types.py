"""Magika, the classifier of file types in the `magika` package, against ONNX Runtime.

Its norms are spelled out as sums, which overflow fp16.
"""

import base64
import bz2
import gzip
import importlib.metadata
import io
import json
import lzma
import os
import pickle
import plistlib
import tarfile
import wave
import zipfile

import numpy as np
from PIL import Image

import aneext

WORDS = ["harbour", "ferry", "keeper", "lamp", "north", "tide", "rope", "gull", "stone", "fog"]
# A kind of text: its head, a part that repeats with a word and a number, and its tail.
TEXTS = {
    "python": ("import os\n\n", "def {w}_{n}(path):\n    return os.stat(path)[6] + {n}\n\n", ""),
    "c": ("#include <stdio.h>\n", 'int {w}{n}(char *s) {{\n  return printf("%s", s);\n}}\n', ""),
    "html": ("<!DOCTYPE html>\n<html><body>\n", '<a href="#{n}">{w}</a><br>\n', "</body></html>"),
    "css": ("", ".{w}-{n} {{\n  margin: {n}px;\n  color: #333;\n}}\n", ""),
    "csv": ("name,count,price\n", "{w},{n},{n}.50\n", ""),
    "sql": ("", "INSERT INTO stock (name, amount) VALUES ('{w}', {n});\n", "COMMIT;\n"),
    "shell": ("#!/bin/sh\nset -e\n", 'if [ -f "$1/{w}" ]; then\n  echo {n}\nfi\n', "exit 0\n"),
    "yaml": ("---\nitems:\n", "  - name: {w}\n    size: {n}\n", ""),
    "markdown": ("# Notes\n\n", "## The {w}\n\n- See [part {n}]({w}.md), **first**.\n\n", ""),
    "go": ('package main\n\nimport "fmt"\n\n', "func {w}{n}() {{\n\tfmt.Println({n})\n}}\n\n", ""),
    "latex": ("\\documentclass{article}\n", "\\section{{{w}}}\nSo $x = \\frac{{1}}{{{n}}}$.\n", ""),
    "rust": ("use std::fmt;\n\n", "pub fn {w}_{n}(x: &mut u32) -> u32 {{\n    *x + {n}\n}}\n", ""),
    "xml": ('<?xml version="1.0"?>\n<list>\n', '  <item id="{n}">{w}</item>\n', "</list>\n"),
    "ini": ("", "[{w}{n}]\nenabled=true\nsize={n}\n\n", ""),
}  # fmt: skip
TESTED = [
    *("python", "c", "html", "css", "csv", "sql", "shell", "yaml", "markdown", "go", "latex"),
    *("json", "png", "jpeg", "gif", "wav", "zip", "gzip", "tar", "pickle"),
]
SAMPLED = ["rust", "xml", "ini", "bmp", "bzip", "xz", "plist", "pem"]


def _text(kind, rng):
    head, part, tail = TEXTS[kind]
    parts = [part.format(w=rng.choice(WORDS), n=n) for n in range(rng.integers(12, 60))]
    return (head + "".join(parts) + tail).encode()


def file_of(kind):
    rng = np.random.default_rng(list(kind.encode()))
    if kind in TEXTS:
        return _text(kind, rng)
    out, noise = io.BytesIO(), rng.bytes(3072)
    records = [{"name": str(rng.choice(WORDS)), "size": n} for n in range(80)]
    if kind in ("png", "jpeg", "gif", "bmp"):
        Image.frombytes("RGB", (32, 32), noise).save(out, kind)
    elif kind == "wav":
        with wave.open(out, "wb") as sound:
            sound.setparams((1, 2, 8000, 0, "NONE", ""))
            sound.writeframes((np.sin(np.arange(4000) / 5) * 9000).astype("<i2").tobytes())
    elif kind == "zip":
        with zipfile.ZipFile(out, "w") as archive:
            for name in TEXTS:
                archive.writestr(zipfile.ZipInfo(name), _text(name, rng), zipfile.ZIP_DEFLATED)
    elif kind == "tar":
        with tarfile.open(fileobj=out, mode="w") as archive:
            member = tarfile.TarInfo("noise.bin")
            member.size = len(noise)
            archive.addfile(member, io.BytesIO(noise))
    else:
        pem = b"-----BEGIN CERTIFICATE-----\n%b-----END CERTIFICATE-----\n"
        return {
            "json": json.dumps(records, indent=2).encode(),
            "pickle": pickle.dumps(records, 4),
            "plist": plistlib.dumps(records, fmt=plistlib.FMT_BINARY),
            "gzip": gzip.compress(noise.hex().encode(), mtime=0),
            "bzip": bz2.compress(noise),
            "xz": lzma.compress(noise),
            "pem": pem % base64.encodebytes(noise[:900]),
        }[kind]
    return out.getvalue()


def features(kind):
    """The model's input: 1,024 bytes from each end, without outer white space, padded with 256."""
    content = file_of(kind)
    head, tail = content[:4096].lstrip()[:1024], content[-4096:].rstrip()[-1024:]
    return np.array([[*head, *[256] * (2048 - len(head) - len(tail)), *tail]], np.int32)


def model():
    package = importlib.metadata.distribution("magika")
    return str(package.locate_file("magika/models/standard_v3_3/model.onnx"))


def compile_magika(*, sampled=False, **options):
    if sampled:
        options["samples"] = [features(kind) for kind in SAMPLED]
    return aneext.compile(model(), shapes={"bytes": (1, 2048)}, **options)


def classes(run):
    """The class that `run`, such as a program, gives each tested file."""
    return {kind: int(run(features(kind)).argmax()) for kind in TESTED}


def expected_classes():
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    session = onnxruntime.InferenceSession(model())
    return classes(lambda x: session.run(None, {"bytes": x})[0])
