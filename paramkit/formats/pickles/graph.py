"""The one unpickler. It imports and calls nothing: it only records what a pickle asks for."""

from __future__ import annotations

import _compat_pickle
import io
import pickle
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

from paramkit.formats.binary.spans import Cursor
from paramkit.formats.pickles import screen
from paramkit.values.names import printable

# Names with no dot, which no pickle can spell.
DICT, PAYLOAD, PERSISTENT = "dict", "payload", "persistent id"

_MAX_ARGUMENTS = 256
_MAX_NAME = 200
_RENAMED_MODULES = {
    **_compat_pickle.IMPORT_MAPPING,  # protocols up to 2 use Python 2's names
    "numpy.core.multiarray": "numpy._core.multiarray",
    "numpy.core.numeric": "numpy._core.numeric",
}


class Call:
    """A call that was not made, and what the pickle went on to put into its result."""

    state: Any = None
    items: Sequence[Any] = ()
    pairs: Sequence[tuple[Any, Any]] = ()
    made: Any = None  # the value that the builder gave it

    def __init__(self, name: str, *args: Any) -> None:
        if len(args) > _MAX_ARGUMENTS:
            raise ValueError(f"a call has more than {_MAX_ARGUMENTS} arguments")
        self.name = name
        self.args = args

    def __call__(self, *args: Any) -> Call:
        return Call("builtins.object", self, *args)

    def __setitem__(self, key: Any, value: Any) -> None:
        if self.pairs:
            self.pairs.append((key, value))  # type: ignore[attr-defined]
        else:
            self.pairs = [(key, value)]

    def extend(self, items: Iterable[Any]) -> None:
        self.items = self.items or []
        self.items.extend(items)  # type: ignore[attr-defined]


class Global(partial[Call]):
    """A class or function that was not imported."""

    name: str


class Graph(pickle.Unpickler):
    """The pickle at a cursor. `root` is made of lists, tuples, plain values, Calls and Globals."""

    def __init__(self, cursor: Cursor) -> None:
        program, self._payloads = screen.screen(cursor)
        super().__init__(io.BytesIO(program), encoding="latin1")
        self.names: set[str] = set()
        self.persistent_ids: list[Any] = []
        try:
            self.root = self.load()
        except (pickle.UnpicklingError, *MISSHAPEN) as error:
            raise cursor.span.file.damaged(f"malformed pickle: {printable(str(error)[:_MAX_NAME])}") from None
        finally:
            self.memo.clear()

    def find_class(self, module: str, name: str) -> Global:
        module, name = _compat_pickle.NAME_MAPPING.get((module, name), (module, name))
        name = f"{_RENAMED_MODULES.get(module, module)[:_MAX_NAME]}.{name[:_MAX_NAME]}"
        self.names.add(name)
        found = Global(Call, name)
        found.name = name
        return found

    def persistent_load(self, pid: Any) -> Any:
        if type(pid) is tuple and len(pid) == 2:
            operand, action = pid
            if action == screen.PAYLOAD:
                return Call(PAYLOAD, self._payloads[operand])
            if action == screen.NEW_DICT and operand == ():
                return Call(DICT)
            if action == screen.SET_STATE and type(operand[0]) is Call:
                operand[0].state = operand[1]
                return operand[0]
            raise ValueError("it sets the state of something that has none")
        if type(pid) is tuple and pid[0] == "module":  # how legacy torch files name the class of a layer
            return pid[1]
        self.persistent_ids.append(pid)
        return Call(PERSISTENT, pid)


# What unpacking a record raises when the file gave it another shape than its writer would.
MISSHAPEN = (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, EOFError, RecursionError)
