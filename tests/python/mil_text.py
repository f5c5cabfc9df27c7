"""Small MIL programs and weight files, written without aneext."""

import struct

SENTINEL = 0xDEADBEEF
BLOB_CODES = {"float16": 1, "float32": 2, "uint8": 3, "int8": 4, "int16": 6, "int32": 14}
WEIGHT_PATH = "@model_path/weights/weight.bin"


def program(body, params="tensor<fp32, [2]> x", results="y"):
    """The body starts on line 3."""
    return f"program(1.3) {{\nfunc main<ios18>({params}) {{\n{body}\n}} -> ({results});\n}}\n"


def blob(offset=64, path=WEIGHT_PATH):
    return f'BLOBFILE(path = string("{path}"), offset = uint64({offset}))'


def blob_header(count=1, version=2):
    return struct.pack("<II56x", count, version)


def blob_record(code, size, data_offset):
    return struct.pack("<IIQQ40x", SENTINEL, code, size, data_offset)


def blob_file(array):
    record = blob_record(BLOB_CODES[array.dtype.name], array.nbytes, 128)
    return blob_header() + record + array.tobytes()


def adds_weight(path=WEIGHT_PATH, offset=64):
    """y = x + w, for four fp16 values."""
    four = "tensor<fp16, [4]>"
    return program(
        f"{four} w = const()[val = {four}({blob(offset, path)})];\n{four} y = add(x = x, y = w);",
        params=f"{four} x",
    )
