"""A source's entries, looked up by what they mean."""

from collections.abc import Collection, Iterable, Mapping
from functools import cached_property
from typing import NamedTuple

from paramkit.conventions import attention, recurrent
from paramkit.conventions.stated import AS_IS, restated
from paramkit.conventions.tables import CANONICAL, COMPOSITES, CONVENTIONS, KINDS, holders, leaves_of
from paramkit.conventions.translate import as_linear, layer_prefix, role_as_named
from paramkit.sources.base import Source
from paramkit.values.role import BOOKKEEPING, Role


class Holder(NamedTuple):
    """The entry `name` has `role`, and holds a wanted leaf as its `leaf`."""

    name: str
    role: Role
    leaf: str
    guessed_from: str | None = None  # the convention whose table gave the role, if nothing else did


class Entries:
    """`assumed` is the convention of unlabelled entries, and `targets` are those of the other side."""

    def __init__(
        self, sources: Mapping[str, Source], stated: Mapping[str, str], assumed: str | None, targets: Collection[str]
    ) -> None:
        self._sources, self._stated, self._assumed = sources, stated, assumed
        self._labels = sorted({source.convention for source in sources.values()}, key=str)
        involved = {*targets, *[name for label in self._labels if (name := label or assumed)]}
        self._containers = list({found for name in sorted(involved) if (found := CONVENTIONS[name].containers)})

    def find(self, name: str) -> str | None:
        """The entry of this name, overlooking containers that only some frameworks name."""
        if name in self._sources:
            return name
        return self._by_plain_name.get(self._plain(name)) if self._containers else None

    def role(self, name: str, own: str = CANONICAL) -> Role | None:
        """What is recorded or stated about an entry."""
        source, stated = self._sources[name], self._stated.get(name)
        role = role_as_named(name, source.role, source.convention) if source.role else None
        if stated is None or stated == AS_IS or self.is_bookkeeping(name):
            return role
        return restated(stated, name, source.ndim, source.convention or self._assumed or own, role)

    def holder(self, prefix: str, kind: str, leaf: str, own: str) -> Holder | None:
        """The entry that holds a canonical leaf of the layer at `prefix`, for a target of the convention `own`."""
        if found := self._holder(prefix, kind, leaf, own):
            return found
        if kind in recurrent.GATES:
            synonyms = recurrent.synonyms(self._plain(prefix), leaf)
            return next(filter(None, (self._holder(outer, kind, name, own) for outer, name in synonyms)), None)
        synonym = attention.synonym(prefix, kind, leaf)
        return self._holder(*synonym, own) if synonym else None

    def _holder(self, prefix: str, kind: str, leaf: str, own: str) -> Holder | None:
        if self._recorded and (found := self._recorded.get(self._plain(prefix + leaf))):
            return found
        for label in self._labels:
            convention = label or self._assumed or own
            for stored, role in holders(convention, kind, leaf) if kind in KINDS else _own_kind(convention, kind, leaf):
                if (name := self.find(prefix + stored)) is not None:
                    source = self._sources[name]
                    if source.role is None and source.convention == label:
                        return Holder(name, role, leaf, convention)
        return self._implied.get(self._plain(prefix + leaf)) if self._recorded or self._stated else None

    def _plain(self, name: str) -> str:
        for pattern in self._containers:
            name = pattern.sub("", name)
        return name

    @cached_property
    def _by_plain_name(self) -> dict[str, str]:
        return {self._plain(name): name for name in self._sources}

    @cached_property
    def _roles(self) -> list[tuple[str, Role]]:
        known = [name for name, source in self._sources.items() if source.role or name in self._stated]
        return [(name, role) for name in known if (role := self.role(name)) and role.parts]

    @cached_property
    def _recorded(self) -> dict[str, Holder]:
        return self._indexed((name, role) for name, role in self._roles if self._sources[name].role)

    @cached_property
    def _implied(self) -> dict[str, Holder]:
        """Entries whose role is only stated, and the linear layers inside recurrent and attention layers."""
        inner = [(name, as_linear(role)) for name, role in self._roles if role.depth > 1 and role.kind in COMPOSITES]
        stated = [(name, role) for name, role in self._roles if not self._sources[name].role]
        return self._indexed((name, role) for name, role in inner + stated if role)

    def _indexed(self, roles: Iterable[tuple[str, Role]]) -> dict[str, Holder]:
        """By canonical name. Of entries that claim the same, the others are left over, which only ties may be."""
        return {
            self._plain(layer_prefix(name, role) + leaf): Holder(name, role, leaf)
            for name, role in roles
            for leaf in leaves_of(role)
        }

    def is_bookkeeping(self, name: str) -> bool:
        source = self._sources[name]
        labels = [source.convention] if source.convention else list(CONVENTIONS)
        finders = (CONVENTIONS[label].bookkeeping for label in labels)
        return source.role == BOOKKEEPING or any(finder and finder.search(name) for finder in finders)


def _own_kind(convention: str, kind: str, leaf: str) -> list[tuple[str, Role]]:
    """A kind that a user registered is in no table, but torch's convention is its canonical form."""
    return [(leaf, Role(kind, ((leaf,),)))] if convention == CANONICAL else []
