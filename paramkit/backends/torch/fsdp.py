"""After a forward pass, FSDP2 keeps gathered copies of some parameters.

It drops what is written to a copy, and overlooks what is written to the pieces, until the owner is resharded.
"""

import sys
from collections.abc import Iterator
from typing import Any

from torch.nn import Parameter

MODULE = "torch.distributed.fsdp"
MARK = "_is_fsdp_managed_module"  # on the owner and on the modules inside it


def _owners() -> Any:
    """Nothing leads from a tensor or a submodule to its owner, but torch lists them all."""
    return sys.modules["torch.distributed._composable_state"]._module_state_mapping if MODULE in sys.modules else {}


def _gathered() -> Iterator[tuple[Any, Any]]:
    """Each gathered parameter's owner and record."""
    for reference in list(_owners().values()):
        owner = reference()
        for group in getattr(owner, "_fsdp_param_groups", ()):
            if not group.is_sharded:
                yield from ((owner, record) for record in group.fsdp_params)


def _is_idle(owner: Any) -> bool:
    return bool(owner._training_state.name == "IDLE")


def reshard_owners(target: Any) -> None:
    """Of a module's own parameters, or of one DTensor."""
    for owner, record in _gathered():
        home = record._module_info
        if any(target is held for held in (record.sharded_param, home.module, *home.shared_modules)) and _is_idle(
            owner
        ):
            for group in owner._fsdp_param_groups:
                group.reshard()


def obstacle(tensor: Any) -> str | None:
    if not _owners():
        return None
    if type(tensor) is Parameter and not tensor.is_meta and tensor.numel() and not tensor.untyped_storage().nbytes():
        return "its memory was freed, as that of FSDP's gathered copies is; take the parameter from the model again"
    for owner, record in _gathered():
        if tensor is record._unsharded_param or tensor is getattr(record, "_sharded_post_forward_param", None):
            return "it is FSDP's gathered copy, which is not kept; call model.reshard() first, then take the parameter"
        if tensor is record.sharded_param and not _is_idle(owner):
            return "FSDP is using a gathered copy of it; let the pass finish, and call model.reshard() first"
    return None
