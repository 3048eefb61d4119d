"""The foreign formats that paramkit writes."""

import importlib
from typing import Any, BinaryIO, NamedTuple


class Writer(NamedTuple):
    suffixes: tuple[str, ...]
    convention: str | None  # the one that a file of this format implies
    module: str

    def write(self, tree: Any, stream: BinaryIO) -> None:
        """Write nested dicts, lists and tuples of Sources and plain values to a new, seekable stream.

        Raises one FormatError that names everything the format cannot hold, before anything is written.
        """
        importlib.import_module(f"paramkit.formats.{self.module}").write(tree, stream)


WRITERS = {
    "torch": Writer((".pt", ".pth", ".bin"), "torch", "torch_writer"),
    "paddle": Writer((".pdparams", ".pdopt"), "paddle", "paddle_file"),
    "mindspore": Writer((".ckpt",), "mindspore", "mindspore_file"),
    "mxnet": Writer((".params",), "mxnet", "mxnet_file"),
    "flax": Writer((".msgpack",), "linen", "flax_writer"),
    "npz": Writer((".npz",), None, "numpy_file"),
}
