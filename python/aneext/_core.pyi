"""The native core of aneext. Private."""

from collections.abc import Mapping, Sequence

# The IR. In a shape, -1 is a free dimension; element types have NumPy's names.

class IrBytes:
    def __init__(self, source: object, /) -> None: ...
    @staticmethod
    def map(path: bytes, /) -> IrBytes: ...
    @staticmethod
    def map_inside(folder: bytes, relative: bytes, /) -> IrBytes: ...
    def slice(self, offset: int, size: int, /) -> IrBytes: ...
    def release_pages(self) -> None: ...
    def __len__(self) -> int: ...
    def __buffer__(self, flags: int, /) -> memoryview: ...

class IrValue:
    id: int
    name: str
    type: str
    is_tensor: bool
    is_state: bool
    dtype: str
    shape: list[int]
    data: IrBytes | str | None
    @staticmethod
    def variable(dtype: str, shape: Sequence[int], name: str, state: bool, /) -> IrValue: ...
    @staticmethod
    def constant(dtype: str, shape: Sequence[int], data: IrBytes, name: str, /) -> IrValue: ...
    @staticmethod
    def text(text: str, /) -> IrValue: ...
    def variable_like(self) -> IrValue: ...

class IrOp:
    kind: str
    arguments: list[tuple[str, list[IrValue]]]
    results: list[IrValue]
    blocks: list[IrBlock]
    origin: tuple[str, int, str]
    def __init__(
        self,
        kind: str,
        arguments: Sequence[tuple[str, Sequence[IrValue]]],
        blocks: Sequence[IrBlock],
        file: str,
        line: int,
        label: str,
        /,
    ) -> None: ...
    def refine(self, result: int, shape: Sequence[int], /) -> None: ...

class IrBlock:
    params: list[IrValue]
    ops: list[IrOp]
    results: list[IrValue]
    def __init__(
        self, params: Sequence[IrValue], ops: Sequence[IrOp], results: Sequence[IrValue], /
    ) -> None: ...

class Module:
    functions: list[str]
    def __init__(
        self, body: IrBlock, inputs: Sequence[tuple[str, IrValue | None]], outputs: Sequence[str], /
    ) -> None: ...
    @staticmethod
    def parse(
        text: str, file: str = ..., folder: bytes = ..., weights: Mapping[str, IrBytes] = ...
    ) -> Module: ...
    @staticmethod
    def load(path: str | bytes, weights: Mapping[str, IrBytes] = ...) -> Module: ...
    def function(
        self, name: str = ""
    ) -> tuple[IrBlock, list[tuple[str, IrValue | None]], list[str]]: ...
    def rename(
        self, function: int, name: str, inputs: Sequence[str], outputs: Sequence[str], /
    ) -> None: ...
    def forget_lines(self) -> None: ...

def op_table() -> dict[str, list[tuple[str, bool, bool]]]: ...
