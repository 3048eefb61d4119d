"""The Backend protocol. Subclass it: the abstract members are enough, and the others add speed or features."""

from abc import abstractmethod
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, NamedTuple, Protocol, TypeAlias

from paramkit.attrs import DEFAULT, Attrs
from paramkit.backends.node import Node, Stateful
from paramkit.errors import UnsupportedError
from paramkit.init import Initializer
from paramkit.sources.base import Source
from paramkit.sources.composite import cast_array
from paramkit.sources.engine import Sink
from paramkit.sources.held import Job, Placement
from paramkit.sources.memory import extent_of
from paramkit.values.dtypes import Array, DType
from paramkit.values.layout import Layout
from paramkit.values.regions import PartialShape, Region, Shape

# The global shape (None if even the rank is unknown), the dtype, and whether there are values.
Spec: TypeAlias = tuple[PartialShape | None, DType, bool]
# The first address, the one past the last, the shape, the strides in bytes (None: row-major) and the dtype.
Footprint: TypeAlias = tuple[int, int, Shape, Shape | None, Any]

PENDING = "_paramkit_pending"
ATTRS = "_paramkit_attrs"


class Declaration(NamedTuple):
    """What a lazy tensor is to become. It overrides the placeholder's own shape and dtype."""

    shape: PartialShape | None
    dtype: DType
    init: Initializer | None = None


class Draft(NamedTuple):
    """Places for the engine to fill. `finish` then gives the tensor that holds the values."""

    pieces: Sequence[tuple[Region | None, Array | Sink]]  # a region of None is the whole tensor
    finish: Callable[[], Any]


def footprint(address: int, shape: Shape, strides: Shape, itemsize: int, dtype: Any) -> Footprint:
    return (*extent_of(address, shape, strides, itemsize), shape, strides, dtype)


class Backend(Protocol):
    """Primitives on one framework's tensors and parameters. None of them checks a value or a shape."""

    name: str

    @abstractmethod
    def owns(self, cls: type) -> bool:
        """Whether instances are this framework's tensors or parameters."""

    @abstractmethod
    def describe(self, tensor: Any) -> Spec: ...

    @abstractmethod
    def source(self, tensor: Any) -> Source:
        """The values of a filled tensor, without a copy if possible, and with no communication."""

    @abstractmethod
    def declare(self, shape: PartialShape | None, dtype: DType, name: str | None) -> Any:
        """A new lazy parameter. The core remembers sizes that the framework cannot mark as unknown."""

    @abstractmethod
    def allocate(self, shape: Shape, dtype: DType, device: Any) -> Draft:
        """A new plain tensor."""

    @abstractmethod
    def install(self, tensor: Any, values: Any) -> Any:
        """Give `tensor`, lazy or of any shape, the values that `allocate` made. Returns it, or its successor."""

    def refuses(self, dtype: DType) -> str | None:
        """Why the framework cannot store `dtype` exactly."""
        return None

    def obstacle(self, tensor: Any, renewing: bool) -> str | None:
        """Why `tensor` cannot be written. `renewing` says that it is lazy or changes its shape."""
        return None

    def is_replaced(self, tensor: Any, renewing: bool) -> bool:
        """Whether writing gives a new object, which has to be put where `tensor` was."""
        return False

    def identity(self, tensor: Any) -> Footprint | Hashable | None:
        """Equal for tied tensors: a footprint where memory can be shared, and None for immutable tensors."""
        return id(tensor)

    def memory(self, tensor: Any) -> Array | None:
        """A fresh writable view of a filled tensor's own host memory, once pending work on it is done."""
        return None

    def wrote(self, tensors: Sequence[Any]) -> None:
        """Tell the framework that these were changed through `memory`."""
        return

    def draft(self, tensor: Any, shape: Shape, dtype: DType, device: Any) -> Draft:
        """How to write a tensor that offers no `memory`. `device` is where a lazy one should go."""
        pieces, finish = self.allocate(shape, dtype, device)
        return Draft(pieces, lambda: self.install(tensor, finish()))

    def cast(self, out: Array, values: Array) -> None:
        cast_array(out, values)

    def is_constant(self, cls: type) -> bool:
        """Whether instances are plain values in a tree, as dtypes and devices are."""
        return False

    def node(self, cls: type) -> Node | Stateful | None:
        """How to walk this class, if it is one of the framework's containers, models or optimisers."""
        return None

    def placement(self, tensor: Any) -> Placement | None:
        """Where a sharded tensor lies. Its `source` is then a `Held`, and its `draft` has the local regions."""
        return None

    def job(self, tensors: Iterable[Any]) -> Job | None:
        """The running job, if other processes share any of these tensors. It neither communicates nor raises."""
        return None

    def stand_in(self, tensor: Any, layout: Layout, shape: Shape, dtype: DType) -> Any:
        """A new lazy tensor, like `tensor` but sharded."""
        raise UnsupportedError(
            f"{self.name} has no sharded parameter here; hold one rank's piece with pk.Parameter(layout=, rank=)"
        )

    def adopt(self, tensor: Any, sharded: Any) -> Any:
        """Make `tensor` what `stand_in` gave, lazy or since filled. Returns it, or its successor."""
        return self.install(tensor, sharded)

    def to_layout(self, native: Any, ndim: int) -> Layout | None:
        """The Layout of `native`, with `ndim` axes at least, if that is this framework's description of a sharding."""
        return None

    def from_layout(self, layout: Layout, shape: Shape | None, mesh: Any) -> Any:
        """The reverse, on the framework's own `mesh` if one is given."""
        raise UnsupportedError(f"{self.name} has no description of a sharding; use the Layout itself")

    def own_name(self, tensor: Any) -> str | None:
        """The name that the framework itself gives a parameter."""
        return None

    def tag(self, tensor: Any) -> str | None:
        """What a tensor is besides its numbers, such as a random key. `tagged` restores that."""
        return None

    def tagged(self, tensor: Any, tag: str) -> Any:
        return tensor

    def attrs(self, tensor: Any) -> Attrs | None:
        """A parameter's attributes, or None for a bare array, which has no place for them."""
        return vars(tensor).get(ATTRS, DEFAULT) if hasattr(tensor, "__dict__") else None

    def set_attrs(self, tensor: Any, attrs: Attrs) -> None:
        vars(tensor)[ATTRS] = attrs

    def pending(self, tensor: Any) -> Declaration | None:
        """What `defer` left on a lazy tensor."""
        return getattr(tensor, PENDING, None)

    def defer(self, tensor: Any, pending: Declaration | None) -> Any:
        """Keep `pending` with a lazy tensor, or drop it from a filled one. Returns the tensor, or its successor."""
        if pending:
            vars(tensor)[PENDING] = pending
        else:
            getattr(tensor, "__dict__", {}).pop(PENDING, None)
        return tensor

    def run_own_initializer(self, tensor: Any) -> bool:
        """Fill a lazy tensor with the initialiser that the framework holds for it, if there is one."""
        return False

    def build_lazily(self, build: Callable[[], Any]) -> Any:
        """Call `build` so that the parameters it creates are lazy and everything else is real."""
        return build()
