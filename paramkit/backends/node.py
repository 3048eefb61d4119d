"""How a backend describes its framework's containers, models and layers, one level at a time."""

from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any, NamedTuple, TypeAlias

from paramkit.values.regions import PartialShape
from paramkit.values.role import Role

Children: TypeAlias = Mapping[Hashable, Any]
Roles: TypeAlias = Mapping[Any, "Role | Roles"]  # nested where a layer keeps its tensors in sub-modules
Watch: TypeAlias = Callable[[Sequence[Any], Callable[[Any, Any], None]], AbstractContextManager[Any]]


class Layer(NamedTuple):
    roles: Roles
    # What changes the layer's function without being a tensor, such as "epsilon" or "padding_index".
    settings: Callable[[Any], Mapping[str, Any]] = lambda layer: {}


class Node(NamedTuple):
    """One type of container. `update` applies changed children, and returns the node or, if immutable, a new one."""

    children: Callable[[Any], Children]
    update: Callable[[Any, Children], Any]
    mutable: bool = True

    # A model has a convention. Its children are its state, and nothing else that it holds.
    convention: str | None = None
    layer: Callable[[Any], Layer | None] | None = None
    unnamed: Collection[Hashable] = ()  # keys left out of canonical paths, since other frameworks lack them
    computed: Callable[[Any], Children] | None = None  # tensors that it needs and no checkpoint holds
    outline: Callable[[Any, Any], PartialShape | None] | None = None  # (model, key): a shapeless tensor's known sizes
    # `guard(model, check)` runs `check(model)` before each forward pass; a check of None ends that.
    guard: Callable[[Any, Callable[..., None] | None], None] | None = None
    # Inside `with watch(models, record)`, each call of one of the models ends in `record(model, output)`.
    watch: Watch | None = None


class Stateful(NamedTuple):
    """An object, such as an optimiser, that hands out its state as a tree and takes one back."""

    state: Callable[[Any], Any]
    restore: Callable[[Any, Any], object]
    # The tree to load into, given the stored one with Sources for leaves. It may hold state not yet created.
    template: Callable[[Any, Any], Any] | None = None
    members: Callable[[Any], Iterable[Any]] | None = None  # the parameters that its state refers to by position


def set_attributes(node: Any, changes: Children) -> Any:
    for key, value in changes.items():
        setattr(node, str(key), value)
    return node


def set_items(node: Any, changes: Children) -> Any:
    for key, value in changes.items():
        node[key] = value
    return node


def hook_guard(hooks: Callable[[Any], dict[Any, Any]]) -> Callable[[Any, Callable[..., None] | None], None]:
    """A guard for frameworks with `register_forward_pre_hook`; `hooks` gives a model's table of them."""

    def guard(model: Any, check: Callable[..., None] | None) -> None:
        table = hooks(model)
        for key in [key for key, hook in table.items() if getattr(hook, "__module__", "") == "paramkit.params.lazy"]:
            del table[key]
        if check:
            model.register_forward_pre_hook(check)

    return guard


def hook_watch(register: str = "register_forward_hook", remove: str = "remove") -> Watch:
    """A watch for frameworks whose method `register` adds a hook, and returns a handle with the method `remove`."""

    @contextmanager
    def watch(models: Sequence[Any], record: Callable[[Any, Any], None]) -> Iterator[None]:
        with ExitStack() as hooks:
            for model in models:
                handle = getattr(model, register)(lambda model, _, output: record(model, output))
                hooks.callback(getattr(handle, remove))
            yield

    return watch
