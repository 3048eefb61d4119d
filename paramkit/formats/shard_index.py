"""Reading the JSON index of a Hugging Face folder, and the shards that it lists, as one checkpoint."""

import json
import os
from collections import Counter
from contextlib import ExitStack, closing
from pathlib import PureWindowsPath
from typing import Any

from paramkit.errors import NotFoundError
from paramkit.formats import detect, writing
from paramkit.formats.binary.spans import Span
from paramkit.formats.contents import Budget, Contents
from paramkit.formats.native.notes import NotedContents
from paramkit.sources.base import Source
from paramkit.sources.file import File
from paramkit.values.names import dotted, listed, printable, shown


def _check_inside(index: File, name: str) -> None:
    """Only the name is judged: in the hub's cache every file is a link to a blob outside the folder."""
    path = PureWindowsPath(name)  # takes either separator, and knows drives
    if path.anchor or ".." in path.parts or not path.parts or not name.isprintable():
        raise index.damaged(f"it lists the file {printable(name)!r}, which is outside its folder")


def member_path(index: File, name: str) -> str:
    """The path of a file that `index` lists."""
    _check_inside(index, name)
    path = os.path.join(os.path.dirname(index.path), name)
    if not os.path.isfile(path):
        raise NotFoundError(f"{index.name}: it lists the file {name}, which is missing; copy or download it too")
    return path


def _weight_map(index: File) -> dict[str, str]:
    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(entries := dict(pairs)) < len(pairs):
            raise ValueError(f"{Counter(key for key, _ in pairs).most_common(1)[0][0]} is listed twice")
        return entries

    text = Span.of(index).read(0, index.size, "the index")
    try:
        parsed = json.loads(text, object_pairs_hook=without_repeats)
    except (ValueError, RecursionError) as error:
        raise index.damaged(f"truncated or malformed JSON: {printable(str(error))}") from None
    weight_map = parsed.get("weight_map") if isinstance(parsed, dict) else None
    if weight_map is None:
        raise index.damaged("a JSON file with no weight_map, so not an index of shards; open the weights file")
    if not isinstance(weight_map, dict) or set(map(type, weight_map.values())) != {str}:
        raise index.damaged("malformed: its weight_map does not map tensor names to file names")
    Budget(index).spend(len(weight_map))
    for name in set(weight_map.values()):
        _check_inside(index, name)
    return weight_map


def shard_names(index_path: str | os.PathLike[str]) -> list[str]:
    """The files that an index lists, relative to its folder, which none of them leaves."""
    with closing(File(index_path)) as index:
        return sorted(set(_weight_map(index).values()))


def read(index: File) -> Contents:
    weight_map = _weight_map(index)
    with ExitStack() as on_failure:
        shards: dict[str, Contents] = {}
        for name in sorted(set(weight_map.values())):
            file = on_failure.enter_context(closing(File(member_path(index, name))))
            if (reader := detect.reader_for(file)) is read:
                raise file.damaged("a JSON file where a shard should be; download it again")
            shards[name] = reader(file)
        conventions = sorted({shard.convention for shard in shards.values() if shard.convention})
        if len(conventions) > 1:
            raise index.damaged(f"its shards have different conventions: {listed(conventions)}")
        convention = conventions[0] if conventions else None
        for shard in shards.values():
            if shard.convention != convention:  # a shard that was added by hand may lack the label
                for _, node in writing.nodes(shard.tree):
                    if isinstance(node, Source):
                        node.convention = convention
        tree = _merged(index, weight_map, shards)
        on_failure.pop_all()
    first = next(iter(shards.values()))
    shared = {k: v for k, v in first.metadata.items() if all(s.metadata.get(k) == v for s in shards.values())}
    checks = [shard.deep_check for shard in shards.values() if shard.deep_check]

    def deep_check() -> None:
        for check in checks:
            check()

    files = [index, *(file for shard in shards.values() for file in shard.files)]
    merged = NotedContents(first.format, tree, files, convention, shared, deep_check if checks else None)
    for shard in shards.values():
        if isinstance(shard, NotedContents):
            merged.damage = merged.damage or shard.damage
            for table, entries in vars(shard.notes).items():
                getattr(merged.notes, table).update(entries)
    return merged


def _merged(index: File, weight_map: dict[str, str], shards: dict[str, Contents]) -> dict[Any, Any]:
    """Entries in the index's order, then any that a shard holds and the index leaves out."""
    budget = Budget(index)
    held: dict[str, dict[Any, Any]] = {}
    for name, shard in shards.items():
        if not isinstance(shard.tree, dict):
            raise index.damaged(f"the shard {name} does not hold named tensors")
        held[name] = shard.tree
        if shard.index_separator or not all(issubclass(cls, Source) for cls in set(map(type, shard.tree.values()))):
            nodes = list(writing.nodes(shard.tree))
            budget.spend(len(nodes) - len(shard.tree))
            if shard.index_separator:
                held[name] = {dotted(path): node for path, node in nodes if writing.is_leaf(node)}
        budget.spend(len(shard.tree))
    for separator in {shard.index_separator for shard in shards.values() if shard.index_separator}:
        weight_map = {key.replace(separator, "."): name for key, name in weight_map.items()}
    if missing := [f"{key} (in {name})" for key, name in weight_map.items() if key not in held[name]]:
        raise index.damaged(f"its shards lack {listed(missing)}; they may belong to another version")
    tree = {key: held[name][key] for key, name in weight_map.items()}
    for entries in held.values():
        for key in [key for key in entries if key not in weight_map]:
            if key in tree:
                raise index.damaged(f"{shown(str(key))} is in two shards, and the index does not say which counts")
            tree[key] = entries[key]
    return tree
