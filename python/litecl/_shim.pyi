from typing import TypedDict

class NodeFacts(TypedDict):
    code: int
    custom_name: str
    inputs: list[int]  # -1 for an omitted optional input
    outputs: list[int]
    builtin_data: int  # an address, or 0
    custom_data: int  # an address, or 0
    custom_size: int

class TensorFacts(TypedDict):
    name: str
    type: int
    allocation: int
    variable: bool
    signature: list[int]  # the shape with -1 where any extent will do; may be empty
    # Scales, zero points, axis. None unless the scheme is affine.
    quantization: tuple[list[float], list[int], int] | None
    # Traversal order, block map, and for each level its dense size or its int32 segments and indices.
    sparsity: tuple[list[int], list[int], list[int | tuple[bytes, bytes]]] | None

class Context:
    """One subgraph of the host. Valid only during the callback that it was passed to."""

    @property
    def address(self) -> int: ...

    # These six work only while the delegate claims nodes.
    def execution_plan(self) -> list[int]: ...
    def node(self, index: int) -> NodeFacts: ...
    def preview(self, nodes: list[int]) -> list[tuple[list[int], list[int], list[int]]]:
        """The partitions that `nodes` would form, each as its nodes, inputs and outputs."""

    def acquire_subgraph(self, index: int) -> Context: ...
    def release_subgraph(self, index: int) -> None: ...
    def ends(self, inputs: int, outputs: int) -> tuple[list[int], list[int]] | None:
        """The subgraph's inputs and outputs in order, or None unless it is seen to have this many of each."""

    def tensor(self, index: int) -> TensorFacts: ...
    def shape(self, index: int) -> list[int]: ...
    def data(self, index: int) -> memoryview:
        """The host's own bytes. Those of anything but a constant move between invokes."""

    def resize(self, index: int, shape: tuple[int, ...]) -> None: ...

class NativeDelegate:
    """A TfLiteDelegate that tells `handler.serve_at` its address, and then calls `handler.claim(context)`."""

    def __init__(self, handler: object) -> None: ...
    @property
    def address(self) -> int: ...
