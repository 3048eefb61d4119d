"""Loading into a target, or into new arrays."""

import os
from collections.abc import Hashable, Mapping
from contextlib import ExitStack
from typing import Any, TypeVar, overload

from paramkit.backends import registry
from paramkit.checkpoints.checkpoint import Checkpoint, as_checkpoint
from paramkit.errors import LoadError, OptionError
from paramkit.params.agreement import all_or_none
from paramkit.params.commit import create
from paramkit.plans.offer import Offer
from paramkit.plans.options import Options
from paramkit.plans.transfer import Transfer
from paramkit.sources import integrity
from paramkit.sources.base import Source
from paramkit.sources.engine import Progress
from paramkit.trees.structure import filled
from paramkit.values.casting import Casting
from paramkit.values.collector import collector_paused
from paramkit.values.names import listed
from paramkit.values.patterns import Patterns, Rename

Model = TypeVar("Model")


@overload
def load(source: Any, into: None = None, *, backend: str = "numpy", **options: Any) -> Any: ...
@overload
def load(source: Any, into: Model, **options: Any) -> Model: ...
def load(  # type: ignore[misc]
    source: Any,
    into: Any = None,
    *,
    backend: str | None = None,
    rename: Rename | None = None,
    ignore: Patterns = (),
    allow_missing: Patterns = (),
    skip_mismatched: Patterns = (),
    convention: str | None = None,
    roles: Mapping[str, str] | None = None,
    casting: Casting = "same_kind",
    attrs: bool = False,
    verify: bool = True,
    device: Any = None,
    progress: Progress | None = None,
) -> Any:
    """Put the weights of `source` into the model or tree `into`, all or nothing, and return it.

    `source` is a path, "hf://owner/name", a model of any framework, or a mapping of arrays or Sources.
    Without `into`, the result is the stored structure, with arrays of `backend` (NumPy by default).
    """

    def opened() -> tuple[Checkpoint, Options]:
        options = Options(
            rename, ignore, allow_missing, skip_mismatched, convention, roles, casting, attrs, verify, device, progress
        )
        if into is not None and backend is not None:
            raise OptionError("backend= is for loading without a target; into= keeps its own framework")
        if into is None and (options.allow_missing or options.skip_mismatched or roles or attrs):
            raise OptionError("allow_missing, skip_mismatched, roles and attrs describe a target; pass into=")
        checkpoint = as_checkpoint(source, verify=verify)
        return closing.enter_context(checkpoint) if isinstance(source, str | os.PathLike) else checkpoint, options

    def checked() -> Any:
        checkpoint, options = opened()
        return Transfer(checkpoint, into, options).cleared()

    with collector_paused(), ExitStack() as closing:
        return _new_tree(*opened(), backend or "numpy") if into is None else all_or_none(into, checked)


def _new_tree(checkpoint: Checkpoint, options: Options, backend_name: str) -> Any:
    backend, offer = registry.get(backend_name), Offer(checkpoint, options)
    problems = list(offer.problems)
    for dtype in {source.dtype for source in offer.sources.values()}:
        if reason := backend.refuses(dtype):
            names = [offer.original(name) for name, source in offer.sources.items() if source.dtype == dtype]
            problems.append(f"{listed(names, len(names))}: {reason}; or leave them out by ignore=")
    if problems:
        raise LoadError.listing(checkpoint.label, problems)
    first_names: dict[Hashable, str] = {}
    firsts = {name: first_names.setdefault(checkpoint.tie_key(offer.original(name)), name) for name in offer.sources}
    sources: list[Source] = [offer.sources[name] for name in first_names.values()]
    integrity.verify(sources, checksums=options.verify)
    made = create(
        sources, lambda source: backend.allocate(source.shape, source.dtype, options.device), options.progress
    )
    tensors = dict(zip(first_names.values(), made, strict=True))
    if tags := checkpoint.tags:
        tensors |= {
            name: backend.tagged(t, tags[old]) for name, t in tensors.items() if (old := offer.original(name)) in tags
        }
    values = {name: tensors[first] for name, first in firsts.items()} | offer.constants
    if options.rename is not None or checkpoint.sources is checkpoint.tree:  # new names have no stored structure
        return values
    return filled(checkpoint.tree, values)
