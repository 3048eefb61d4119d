"""The foreign formats that paramkit writes."""

import importlib
from typing import Any, BinaryIO, NamedTuple

from paramkit.sources.file import File


class Writer(NamedTuple):
    suffixes: tuple[str, ...]
    convention: str | None  # the one that a file of this format implies
    module: str
    also_holds: str | None = None  # a second convention that such files are written in
    has_prefixes: bool = False  # whether its names may have prefixes that reading takes off

    def write(self, tree: Any, stream: BinaryIO) -> None:
        """Write nested dicts, lists and tuples of Sources and plain values to a new, seekable stream.

        Raises one FormatError that names everything the format cannot hold, before anything is written.
        """
        self._module().write(tree, stream)

    def prefixes(self, file: File) -> dict[str, str]:
        """By name, the prefixes in a file of this format, for a copy to keep."""
        return self._module().prefixes(file) if self.has_prefixes else {}

    def _module(self) -> Any:
        return importlib.import_module(f"paramkit.formats.{self.module}")


WRITERS = {
    "torch": Writer((".pt", ".pth", ".bin"), "torch", "torch_writer"),
    "paddle": Writer((".pdparams", ".pdopt"), "paddle", "paddle_file"),
    "mindspore": Writer((".ckpt",), "mindspore", "mindspore_file"),
    "mxnet": Writer((".params",), "mxnet", "mxnet_file", has_prefixes=True),
    "flax": Writer((".msgpack",), "linen", "flax_writer", also_holds="nnx"),
    "npz": Writer((".npz",), None, "numpy_file"),
}
# Suffixes that promise a format, so that a file of another one under them would mislead.
NOT_WRITTEN = (".npy", ".h5", ".hdf5", ".keras", ".onnx", ".gguf", ".pkl", ".pickle")
