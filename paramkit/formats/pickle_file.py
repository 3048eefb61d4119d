"""A file that is one pickle: Paddle's, the metadata of a distributed torch checkpoint, or anyone's arrays."""

from paramkit.formats import paddle_file, torch_file, writing
from paramkit.formats.binary.spans import Cursor, Span
from paramkit.formats.contents import Contents, Placeholder
from paramkit.formats.pickles.builder import Builder
from paramkit.formats.pickles.graph import Call, Graph
from paramkit.sources.base import Source
from paramkit.sources.file import File
from paramkit.values.names import printable


def read(file: File) -> Contents:
    graph = Graph(Cursor(Span.of(file)))
    root = graph.root
    if root == torch_file.LEGACY_MAGIC:
        return torch_file.read_legacy(file)
    if type(root) is Call and root.name.endswith(".checkpoint.metadata.Metadata"):
        from paramkit.formats import torch_distributed

        return torch_distributed.read(file, root)
    if paddle_file.recognises(graph, file):
        contents = paddle_file.read(graph, file)
    else:
        convention = "torch" if torch_file.EMBEDDED_STORAGE in graph.names else None
        tree = Builder(file, convention).tree(root, torch_file.embedded_makers())
        contents = Contents("pickle", tree, [file], convention)
    if isinstance(contents.tree, Placeholder):
        raise file.damaged(f"a pickled {printable(contents.tree.kind)} with no tensors, not a checkpoint")
    if contents.format == "pickle" and not any(isinstance(n, Source) for _, n in writing.nodes(contents.tree)):
        raise file.damaged("a pickle with no tensors, not a checkpoint")
    return contents
