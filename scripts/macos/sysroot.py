"""Assembles, without Apple's SDK, the sysroot that the macOS cross-build compiles against.

Usage: sysroot.py FOLDER

The C headers and libSystem's stub come from the ziglang package, and the C++ headers and symbols
from Debian's libc++. The other stubs list what we use, under the library that exports it on macOS.
"""

import shutil
import subprocess
import sys
import sysconfig
from importlib.metadata import distribution
from pathlib import Path

LLVM = Path("/usr/lib/llvm-16")
FRAMEWORKS = "/System/Library/Frameworks"

OBJC_SYMBOLS = """
    OBJC_EHTYPE_id __objc_personality_v0 class_copyMethodList class_getClassMethod
    class_getInstanceMethod class_getName method_getName method_getTypeEncoding objc_alloc
    objc_alloc_init objc_autorelease objc_autoreleasePoolPop objc_autoreleasePoolPush
    objc_begin_catch objc_ehtype_vtable objc_end_catch objc_enumerationMutation
    objc_exception_rethrow objc_exception_throw objc_getClass objc_getClassList objc_lookUpClass
    objc_msgSend objc_opt_class
    objc_opt_isKindOfClass objc_opt_new objc_opt_respondsToSelector objc_release objc_retain
    objc_terminate object_getClass sel_getName sel_registerName
"""


def write_stub(path: Path, install_name: str, exports: dict[str, list[str]]) -> None:
    lines = [
        "--- !tapi-tbd",
        "tbd-version: 4",
        "targets: [ arm64-macos ]",
        f"install-name: '{install_name}'",
        "exports:",
        "  - targets: [ arm64-macos ]",
        *(f"    {kind}: [ {', '.join(names)} ]" for kind, names in exports.items()),
        "...",
    ]
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("\n".join(lines) + "\n")


def write_framework(root: Path, name: str, version: str, exports: dict[str, list[str]]) -> None:
    folder = f"{FRAMEWORKS}/{name}.framework"
    write_stub(Path(f"{root}{folder}/{name}.tbd"), f"{folder}/Versions/{version}/{name}", exports)


def libcxx_symbols() -> list[str]:
    libraries = [LLVM / "lib/libc++.so.1", LLVM / "lib/libc++abi.so.1"]
    command = [LLVM / "bin/llvm-nm", "--dynamic", "--defined-only", "--just-symbol-name"]
    names = subprocess.check_output([*command, *libraries], text=True).split()
    return sorted({f"_{name}" for name in names if name.startswith(("_Z", "__"))})


def copy_headers(root: Path, zig: Path) -> None:
    include = root / "usr/include"
    shutil.copytree(zig / "include/any-darwin-any", include)
    shutil.copytree(LLVM / "include/c++/v1", include / "c++/v1")
    # With this line gone, a call that the target's libc++ lacks fails to compile.
    site = include / "c++/v1/__config_site"
    lines = site.read_text().splitlines(keepends=True)
    site.write_text("".join(line for line in lines if "HAS_NO_VENDOR_AVAILABILITY" not in line))

    # Apple's header leaves these to a newer compiler's <float.h>.
    with open(include / "math.h", "a") as math:
        math.write('#define INFINITY HUGE_VALF\n#define NAN __builtin_nanf("")\n')

    python = Path(sysconfig.get_path("include"))
    shutil.copytree(python, root / "python")
    # Debian's pyconfig.h only chooses among the Linux architectures.
    chosen = python.parent / (sysconfig.get_config_var("MULTIARCH") or "") / python.name
    if (chosen / "pyconfig.h").exists():
        shutil.copy(chosen / "pyconfig.h", root / "python")


def write_libraries(root: Path, zig: Path) -> None:
    write_stub(
        root / "usr/lib/libc++.tbd", "/usr/lib/libc++.1.dylib", {"symbols": libcxx_symbols()}
    )
    write_stub(
        root / "usr/lib/libobjc.tbd",
        "/usr/lib/libobjc.A.dylib",
        {"symbols": [f"_{name}" for name in OBJC_SYMBOLS.split()], "objc-classes": ["NSObject"]},
    )
    system = (zig / "darwin/libSystem.tbd").read_text()
    (root / "usr/lib/libSystem.tbd").write_text(system.replace("arm64e.x1-", "arm64-"))
    write_framework(
        root,
        "Foundation",
        "C",
        {
            "symbols": ["_NSTemporaryDirectory"],
            "objc-classes": ["NSAutoreleasePool", "NSError", "NSNumber", "NSString"],
        },
    )
    write_framework(
        root,
        "CoreFoundation",
        "A",
        {
            "symbols": ["___CFConstantStringClassReference", "___NSArray0__", "___NSDictionary0__"],
            "objc-classes": ["NSArray", "NSData", "NSDictionary", "NSException", "NSURL"],
            "objc-eh-types": ["NSException"],
        },
    )


if __name__ == "__main__":
    sysroot = Path(sys.argv[1])
    zig_libc = Path(str(distribution("ziglang").locate_file("ziglang/lib/libc")))
    sysroot.mkdir(parents=True)
    copy_headers(sysroot, zig_libc)
    write_libraries(sysroot, zig_libc)
