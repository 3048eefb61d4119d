"""Setting, exporting and training with attributes."""

from paramkit.training.average import Average
from paramkit.training.editing import set_attrs
from paramkit.training.exchange import Applied, apply_attrs, export_attrs
from paramkit.training.optimizers import optimizer

__all__ = ["Applied", "Average", "apply_attrs", "export_attrs", "optimizer", "set_attrs"]
