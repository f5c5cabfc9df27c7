"""Checks a macOS wheel as far as that is possible without running it.

Usage: check_wheel.py WHEEL
"""

import hashlib
import re
import struct
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Iterator
from pathlib import Path

import lief

LIBRARIES = {"libSystem.B.dylib", "libc++.1.dylib", "libobjc.A.dylib"}
FRAMEWORKS = {"CoreFoundation", "Foundation"}
SELECTORS = [
    b"sharedConnection",
    b"compileModel:options:qos:error:",
    b"loadModel:options:qos:error:",
    b"evaluateWithModel:options:request:qos:error:",
    b"unloadModel:options:qos:error:",
]
CONTENTS = [
    "aneext/py.typed",
    "aneext/_core.pyi",
    "aneext/include/aneext/aneext.hpp",
    "aneext/lib/libaneext.a",
    "aneext/lib/cmake/aneext/aneextConfig.cmake",
]


def signature_matches(image: bytes, start: int) -> bool:
    """Whether the code directory holds each page's hash. macOS kills a process if it does not."""
    directory = start + struct.unpack_from(">I", image, start + 16)[0]
    hashes, _, _, pages, limit = struct.unpack_from(">5I", image, directory + 16)
    size = 1 << image[directory + 39]
    found = b"".join(
        hashlib.sha256(image[at : min(at + size, limit)]).digest() for at in range(0, limit, size)
    )
    return limit == start and image[directory + hashes :][: 32 * pages] == found


def module_checks(path: Path) -> Iterator[tuple[str, bool]]:
    image = path.read_bytes()
    binary = lief.MachO.parse(str(path)).at(0)
    yield "is for arm64", binary.header.cpu_type == lief.MachO.Header.CPU_TYPE.ARM64
    yield "is a bundle", binary.header.file_type == lief.MachO.Header.FILE_TYPE.BUNDLE
    yield "needs macOS 15.0", list(binary.build_version.minos) == [15, 0, 0]
    yield "has a valid layout", lief.MachO.check_layout(binary)[0]
    yield "is signed", signature_matches(image, binary.code_signature.data_offset)

    linked = {Path(library.name).name for library in binary.libraries}
    yield f"links only the system ({', '.join(sorted(linked))})", linked <= LIBRARIES | FRAMEWORKS
    yield "exports its entry point", any(s.name == "_PyInit__core" for s in binary.exported_symbols)
    for selector in SELECTORS:
        yield f"names {selector.decode()}", selector + b"\0" in image
    yield "cannot load the test double", b"ANEEXT_DOUBLE" not in image

    # Python's symbols are looked up at run time, which would hide any other that is missing.
    listing = subprocess.check_output(["llvm-nm-16", "-mu", path], text=True)
    late = re.findall(r"(\S+) \(dynamically looked up\)", listing)
    strays = [name for name in late if not name.startswith(("_Py", "__Py"))]
    yield f"leaves only Python's symbols unbound {strays or ''}", bool(late) and not strays


def wheel_checks(path: Path) -> Iterator[tuple[str, bool]]:
    yield "is tagged macosx_15_0_arm64", path.name.endswith("-macosx_15_0_arm64.whl")
    with zipfile.ZipFile(path) as wheel, tempfile.TemporaryDirectory() as folder:
        names = wheel.namelist()
        for name in CONTENTS:
            yield f"holds {name}", name in names
        modules = [name for name in names if name.endswith(".so")]
        yield "holds one module, for Darwin", [n.endswith("-darwin.so") for n in modules] == [True]
        for name in modules:
            yield from module_checks(Path(wheel.extract(name, folder)))


if __name__ == "__main__":
    results = list(wheel_checks(Path(sys.argv[1])))
    for claim, holds in results:
        print("ok    " if holds else "FAILED", claim)
    sys.exit(0 if all(holds for _, holds in results) else 1)
