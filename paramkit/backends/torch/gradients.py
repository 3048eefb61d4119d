"""Applying rules to torch gradients in place, with one call for each group of tensors."""

from collections.abc import Sequence
from typing import Any

import torch

from paramkit.backends.training import Rule
from paramkit.errors import UnsupportedError


def apply(pairs: Sequence[tuple[dict[str, Any], Rule]]) -> None:
    """Clip, regularise and decay each parameter group by its rule. Parameters with no gradient are left alone."""
    work = []
    pools: dict[tuple[str, float], list[_Batch]] = {}
    with torch.no_grad():
        for group, rule in pairs:
            if rule.changes_gradient or rule.decoupled:
                work += [(group, rule, batch) for batch in _batches(group["params"], rule)]
        for _, rule, batch in work:
            if rule.norm and rule.pool is not None:
                pools.setdefault((rule.pool, rule.norm), []).append(batch)
            elif rule.norm:
                torch._foreach_mul_(batch.gradients, _factor(batch.norms(), rule.norm).unbind())
        for (_, limit), batches in pools.items():
            norms = [batch.norms() for batch in batches]
            factor = _factor(torch.linalg.vector_norm(torch.cat([part.to(norms[0].device) for part in norms])), limit)
            for batch, part in zip(batches, norms, strict=True):
                torch._foreach_mul_(batch.gradients, factor.to(part))
        for group, rule, batch in work:
            _elementwise(group, rule, batch.weights, batch.gradients)


def _factor(norms: Any, limit: float) -> Any:
    return (limit / norms).clamp_(max=1.0)


def _elementwise(group: dict[str, Any], rule: Rule, weights: list[Any], gradients: list[Any]) -> None:
    direction = -1 if group.get("maximize") else 1  # the optimiser will negate the gradient
    if rule.bounds:
        if gradients[0].is_cpu:  # where foreach is a loop, and would pass over the values twice
            for gradient in gradients:
                gradient.clamp_(*rule.bounds)
        else:
            torch._foreach_clamp_min_(gradients, rule.bounds[0])
            torch._foreach_clamp_max_(gradients, rule.bounds[1])
    if rule.l1:
        torch._foreach_add_(gradients, torch._foreach_sign(weights), alpha=direction * rule.l1)
    if rule.l2:
        torch._foreach_add_(gradients, weights, alpha=direction * rule.l2)
    if rule.decoupled:
        torch._foreach_mul_(weights, 1 - group["lr"] * rule.decoupled)


class _Batch:
    """This process's pieces of parameters that agree in device, dtype and sharding."""

    def __init__(self, parameters: list[Any], rule: Rule) -> None:
        self.weights, self.gradients = parameters, [parameter.grad for parameter in parameters]
        if rule.changes_gradient and any(gradient.is_sparse for gradient in self.gradients):
            raise UnsupportedError("a sparse gradient cannot be clipped or regularised; pass sparse=False to its layer")
        self._sharded = parameters[0] if hasattr(parameters[0], "placements") else None
        if self._sharded is not None:
            for parameter in parameters:  # a gradient may still be a pending sum
                parameter.grad = parameter.grad.redistribute(placements=parameter.placements)
            self.weights = [parameter.to_local() for parameter in parameters]
            self.gradients = [parameter.grad.to_local() for parameter in parameters]

    def norms(self) -> Any:
        """The norm of each whole gradient, in at least single precision."""
        dtype = torch.promote_types(self.gradients[0].dtype, torch.float32)
        norms = torch.stack(torch._foreach_norm(self.gradients, 2, dtype=dtype))
        if self._sharded is None:
            return norms
        from torch.distributed.tensor import DTensor, Partial

        sums = [placement if placement.is_replicate() else Partial() for placement in self._sharded.placements]
        return DTensor.from_local(norms.square(), self._sharded.device_mesh, sums).full_tensor().sqrt()


def _batches(parameters: list[Any], rule: Rule) -> list[_Batch]:
    alike: dict[Any, list[Any]] = {}
    for parameter in parameters:
        if parameter.grad is not None:
            sharding = hasattr(parameter, "placements") and (parameter.device_mesh, parameter.placements)
            alike.setdefault((parameter.device, parameter.dtype, sharding), []).append(parameter)
    return [_Batch(members, rule) for members in alike.values()]
