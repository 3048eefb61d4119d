"""Layouts for the tests, and a sharded directory that one process writes."""

from pathlib import Path

from hypothesis import strategies as st

import paramkit as pk
from paramkit.checkpoints import sharded
from paramkit.checkpoints.checkpoint import LiveCheckpoint


def rows(count):
    return pk.Layout(pk.Mesh((count,), ("x",)), ("x",))


ROWS = rows(4)
COLUMNS = pk.Layout(ROWS.mesh, (None, "x"))
MESHES_OF_8 = [(8,), (2, 4), (4, 2), (2, 2, 2), (1, 8)]


@st.composite
def layouts(draw, ndim, meshes=((1,), (3,), (2, 2), (2, 3), (2, 1, 2))):
    shape = draw(st.sampled_from(meshes))
    names = "xyz"[: len(shape)]
    spec = [[] for _ in range(ndim + 1)]  # the last is for replicas
    for name in draw(st.permutations(names)):
        spec[draw(st.integers(0, ndim))].append(name)
    return pk.Layout(pk.Mesh(shape, tuple(names)), spec[:ndim])


def resharded(tree, chosen, folder, **options):
    checkpoint = LiveCheckpoint(tree)
    checkpoint.notes.layouts.update(chosen)
    sharded.save(checkpoint, str(folder), **options)


def pieces_in(folder):
    return sorted(Path(folder).glob("paramkit-*-of-*.safetensors"))
