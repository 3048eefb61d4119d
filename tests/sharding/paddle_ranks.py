"""One of two Paddle ranks."""

import numpy as np
import paddle
import paddle.distributed as dist
import pytest
from paddle import nn

import paramkit as pk
from paramkit.errors import LayoutError
from tests.sharding import launch, scenarios
from tests.sharding.layouts import pieces_in
from tests.sharding.scenarios import VALUES, assert_holds

LINE = pk.Mesh((2,), ("x",))
ROWS, COLUMNS = pk.Layout(LINE, ("x",)), pk.Layout(LINE, (None, "x"))


def rows(values, layout=ROWS):
    return dist.shard_tensor(paddle.to_tensor(values), *pk.layouts.to_native(layout, "paddle"))


def regions_are_paddles_own(rank, folder):
    tall, wide = pk.Mesh((2, 1), ("x", "y")), pk.Mesh((1, 2), ("x", "y"))
    others = [pk.Layout(LINE, ()), pk.Layout(tall, ("y", "x")), pk.Layout(wide, ("y", "x"))]
    for layout in ROWS, COLUMNS, *others:
        for height in range(1, 9):
            values = np.ascontiguousarray(VALUES[:height, :5])
            p = pk.wrap(rows(values, layout))
            assert (p.layout, p.shape, p.initialized) == (layout, values.shape, True)
            assert_holds(p.native, values)
            assert_holds(p.set_data(-values).native, -values)
    mesh, _ = pk.layouts.to_native(ROWS, "paddle")
    with pytest.raises(LayoutError, match="Partial"):
        pk.wrap(dist.shard_tensor(paddle.ones([2]), mesh, [dist.Partial()]))


def models_are_sharded_saved_and_resharded(rank, folder):
    def lazy():
        return pk.lazy(lambda: nn.Sequential(nn.Linear(6, 5), nn.Linear(5, 1)), "paddle")

    whole, model = pk.initialize(lazy(), seed=3), lazy()
    weight, attrs = model[0].weight, pk.Attrs(lr_scale=0.5)
    pk.wrap(weight).attrs = attrs
    pk.initialize(pk.shard(model, {"0.weight": COLUMNS, "1.*": ROWS}), seed=3)
    assert model[0].weight is weight and weight.is_dist() and pk.wrap(weight).attrs == attrs
    pk.save(model, folder / "model")
    assert len(pieces_in(folder / "model")) == 2
    live = pk.shard(pk.initialize(lazy(), seed=3), {"*.weight": ROWS})
    native = lazy()
    native[0].weight = dist.shard_tensor(native[0].weight, *pk.layouts.to_native(ROWS, "paddle"))
    for other in model, live, pk.load(folder / "model", into=native), pk.load(folder / "model", into=lazy()):
        for name, p in pk.parameters(other).items():
            assert_holds(p.native, pk.parameters(whole)[name].numpy())
    batch = paddle.to_tensor(VALUES)
    np.testing.assert_allclose(native(batch).numpy(), whole(batch).numpy(), atol=1e-4)


if __name__ == "__main__":
    launch.serve(globals() | scenarios.common(rows, paddle.to_tensor), lambda *_: dist.init_parallel_env())
