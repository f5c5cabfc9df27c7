"""`aneext convert`: save a model as a folder that Python and C++ both load."""

from __future__ import annotations

import argparse

from .._program import compile
from ._arrays import add_samples_argument, read_samples
from ._model import add_model_arguments, model_options, output_folder
from ._output import Exit, Subparsers, format_bytes, print_error, print_json, print_line, progress


def add_parser(subparsers: Subparsers) -> argparse.ArgumentParser:
    parser = subparsers.add_parser(
        "convert",
        help="save a model as plain MIL and weights",
        description="Save a model as plain MIL and weights, which load faster, need no extra "
        "package, and can be used from C++.",
    )
    add_model_arguments(parser)
    parser.add_argument("folder", type=output_folder, help="where to save it")
    parser.add_argument("--io-dtype", choices=["float16", "float32"], help="of every float port")
    parser.add_argument(
        "--compress",
        choices=["float16", "int8", "palette4", "int4"],
        help="makes the weights smaller; with --samples, the most sensitive keep more bits",
    )
    add_samples_argument(parser)
    return parser


def run(arguments: argparse.Namespace) -> Exit:
    options = {**model_options(arguments), "io_dtype": arguments.io_dtype}
    source, samples, summary = arguments.model, read_samples(arguments), None
    if arguments.compress:
        from .._compress import compress_module

        with progress(f"Reading {source}"), compile(source, device="cpu", **options) as original:
            module = original._module()  # noqa: SLF001
        source, summary = compress_module(module, arguments.compress, samples)
        buckets, has_ranges, has_cpu_ops = module.settings("")
        options = {"buckets": buckets or None}
        if has_cpu_ops or (has_ranges and not samples):
            print_error("warning", "the model's earlier samples and cpu_ops are not kept")
    with (
        progress(f"Converting {arguments.model}"),
        compile(source, device="cpu", samples=samples, **options) as program,
    ):
        program.save(arguments.folder)
    files = [arguments.folder / "model.mil", *arguments.folder.glob("weights/*.bin")]
    size = sum(file.stat().st_size for file in files)
    if arguments.json:
        extra = {"compression": summary._asdict()} if summary else {}
        print_json({"folder": str(arguments.folder), "bytes": size, **extra})
    else:
        if summary:
            print_line(str(summary))
        print_line(f"Saved {format_bytes(size)} in {arguments.folder}")
    return Exit.OK
