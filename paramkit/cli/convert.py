"""`paramkit convert`."""

import os
import warnings
from functools import partial
from typing import Any

import click

from paramkit.checkpoints import checkpoint as checkpoints
from paramkit.checkpoints.checkpoint import Checkpoint
from paramkit.checkpoints.save import FORMATS, foreign_format, save
from paramkit.cli import options, output
from paramkit.errors import FormatError, LayoutError, OptionError
from paramkit.formats.contents import Placeholder
from paramkit.formats.writers import WRITERS
from paramkit.values import patterns
from paramkit.values.dtypes import as_dtype
from paramkit.values.layout import Layout, Mesh
from paramkit.values.names import listed, printable, shown

_SHORT_DTYPES = {"fp16": "float16", "bf16": "bfloat16", "fp32": "float32", "fp64": "float64"}


def _mesh(_: Any, option: click.Parameter, text: str | None) -> Mesh | None:
    if text is None:
        return None
    axes = options.pairs(None, option, tuple(text.split(",")))
    if not all(map(str.isdecimal, axes.values())):
        raise click.BadParameter(f"expected names with sizes, as in dp=2,mp=4, found {text!r}")
    return Mesh(map(int, axes.values()), axes)


@click.command()
@click.argument("source")
@click.argument("destination")
@click.option("--format", type=click.Choice(FORMATS), metavar="FORMAT", help=f"One of {', '.join(FORMATS)}.")
@click.option("--convention", "--to", type=options.CONVENTION, metavar="CONVENTION", help="The one to write.")
@click.option("--from", "source_convention", type=options.CONVENTION, metavar="CONVENTION", help="That of SOURCE.")
@click.option("--dtype", metavar="DTYPE", help="Cast floats, as to bfloat16. Other tensors and step counts stay.")
@options.select
@options.ignore
@options.rename
@options.roles
@click.option("--list", "lists", metavar="PATTERN", multiple=True, help="Containers that are no NNX Sequential.")
@click.option("--max-shard-size", metavar="SIZE", callback=options.byte_count, help="Write a folder of shards: 2GB.")
@click.option("--merge", is_flag=True, help="Forget layouts, and store every tensor whole.")
@click.option("--mesh", metavar="AXIS=SIZE,...", callback=_mesh, help="Reshard for this mesh: dp=2,mp=4.")
@click.option(
    "--layout",
    "specs",
    metavar="PATTERN=AXES",
    multiple=True,
    callback=options.pairs,
    help="The mesh axis, or -, for each tensor axis: '**.weight=mp,-'.",
)
@options.verify
@options.as_json
def convert(source: str, destination: str, format: str | None, convention: str | None, **given: Any) -> None:
    """Write weights in another format or convention.

    The suffix of DESTINATION chooses the format, which may imply a convention: torch, nnx, linen, equinox, mindspore,
    paddle or mxnet. In a PATTERN, * stays within a segment of a dotted name and ** spans any number.
    """
    from paramkit.checkpoints import edits, export
    from paramkit.cli import folder

    shard_bytes, mesh = given["max_shard_size"], given["mesh"]
    if given["specs"] and not mesh:
        raise OptionError("--layout needs a --mesh, as in --mesh dp=2,mp=4")
    if given["merge"] and mesh:
        raise OptionError("--merge and --mesh exclude each other")
    foreign, suffix = foreign_format(destination, format), os.path.splitext(destination)[1]
    if mesh and not (format or foreign or suffix == ".safetensors"):
        format = "sharded"
    is_folder = shard_bytes is not None or os.path.isdir(destination)
    if not (format or foreign or is_folder or suffix in ("", ".safetensors")):
        raise OptionError(f"no format has the suffix {suffix!r}; use another, or --format ({', '.join(FORMATS)})")
    dtype = given["dtype"] and as_dtype(_SHORT_DTYPES.get(given["dtype"], given["dtype"]))
    with checkpoints.open(source, verify=given["verify"]) as opened:
        result = edits.selected(opened, given["select"], given["ignore"])
        result = _without_placeholders(result, os.path.expanduser(destination))
        changes = given["source_convention"], given["rename"] or None, given["roles"], given["lists"]
        result = export.prepared(result, foreign, convention, *changes)
        if metadata := opened.metadata.keys() - {"format"}:
            warnings.warn(f"the metadata {listed(sorted(metadata))} is not copied", stacklevel=1)
        with output.progress("Converting") as progress:
            if given["verify"]:
                result.verify()
            if dtype:
                result = edits.floats_as(result, dtype)
            if mesh or given["merge"]:
                result = edits.laid_out(result, _layouts(result, mesh, given["specs"]) if mesh else {})
            if foreign == opened.format and (prefixes := WRITERS[foreign].prefixes(opened.files[-1])):
                result = _with_prefixes(result, prefixes, given["rename"])
            write = partial(save, result, format=format, convention=convention, progress=progress)
            stays_sharded = opened.format == "sharded" and not given["merge"]
            if not foreign and format != "sharded" and folder.is_wanted(destination, shard_bytes, stays_sharded):
                folder.fill(destination, write, shard_bytes, os.path.dirname(opened.files[0].path))
            else:
                write(destination, max_shard_bytes=shard_bytes)
    _report(source, destination, result.convention, given["as_json"])


def _layouts(checkpoint: Checkpoint, mesh: Mesh, specs: dict[str, str]) -> dict[str, Layout]:
    """A tensor that no pattern matches keeps the axes of its old layout that the new mesh has."""
    from paramkit.checkpoints.edits import refuse_idle

    chosen, idle = patterns.assign(specs, checkpoint)
    refuse_idle("--layout", idle, checkpoint)
    for ties in checkpoint.ties:
        if len(asked := {chosen[name] for name in ties if name in chosen}) > 1:
            raise LayoutError(f"{listed(ties)} are tied, but are given different layouts")
        chosen |= dict.fromkeys(ties, *asked) if asked else {}
    layouts = {}
    for name, source in checkpoint.items():
        if name in chosen:
            spec = [[axis for axis in axes.split("+") if axis not in ("", "-")] for axes in chosen[name].split(",")]
        else:
            old = checkpoint.notes.layouts[name].spec if name in checkpoint.notes.layouts else ()
            spec = [[a for a in ([axes] if isinstance(axes, str) else axes or ()) if a in mesh.names] for axes in old]
        if any(spec[source.ndim :]):
            raise LayoutError(f"{shown(name)} has shape {source.shape}, too few axes for the layout {chosen[name]}")
        layouts[name] = Layout(mesh, spec[: source.ndim])
    if not any(any(layout.spec) for layout in layouts.values()):
        raise LayoutError("no tensor would be split over this mesh; say which, as in --layout '**.weight=mp,-'")
    return layouts


def _without_placeholders(checkpoint: Checkpoint, destination: str) -> Checkpoint:
    from paramkit.checkpoints.edits import Edited

    objects = [name for name, value in checkpoint.constants.items() if isinstance(value, Placeholder)]
    if not objects:
        return checkpoint
    problem = f"{listed(objects)}: objects that only their own code can build"
    origins = [path for file in checkpoint.files for path in (file.path, os.path.dirname(file.path) or ".")]
    if os.path.exists(destination) and any(os.path.samefile(destination, path) for path in origins):
        raise FormatError(f"{problem} would be lost; choose another destination, or leave them out by ignore=")
    warnings.warn(f"{problem} are left out", stacklevel=1)
    return Edited(checkpoint, dict.fromkeys(objects, ()))


def _with_prefixes(checkpoint: Checkpoint, prefixes: dict[str, str], rename: dict[str, str]) -> Checkpoint:
    """MXNet's symbolic loaders need the `arg:` and `aux:` that reading took off."""
    from paramkit.checkpoints.edits import Edited, entry_of

    new_names = patterns.renamed(rename, prefixes)[0] if rename else {}
    found = {new_names.get(name, name): prefix for name, prefix in prefixes.items()}
    if bare := [name for name in checkpoint if name not in found]:
        warnings.warn(f"{listed(bare)}: written without arg: or aux:, which mx.model needs", stacklevel=1)
    entries = {name: [entry_of(checkpoint, name)._replace(name=found.get(name, "") + name)] for name in checkpoint}
    return Edited(checkpoint, entries, flat=True)


def _report(source: str, destination: str, convention: str | None, as_json: bool) -> None:
    with checkpoints.open(destination) as written:
        nbytes = sum({written.tie_key(name): tensor.nbytes for name, tensor in written.items()}.values())
        facts = {"format": written.format, "convention": convention, "tensors": len(written), "bytes": nbytes}
    if as_json:
        output.print_json({"source": source, "destination": destination, **facts})
    else:
        kind = f"{written.format} format" + (f", {convention} convention" if convention else "")
        click.echo(f"{printable(destination)}: {output.count(len(written), 'tensor')}, {output.size(nbytes)}, {kind}")
