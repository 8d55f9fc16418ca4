"""A model's file may change under a live interpreter, since hosts map it into memory."""

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter

import litecl
from support.builder import Model
from support.layers import binary
from support.oracle import Delegated, run


def scaling(factor, form):
    """Builds a multiplication by a literal, by a literal folded from a larger constant, or by a weight."""
    model = Model()
    factors = model.constant(np.full(1 if form == "literal" else 100, factor, np.float32), name="factors")
    if form == "folded":
        factors = model.op("MEAN", factors, [0], keep_dims=True)
    binary(model, "MUL", model.input((1, 100)), factors)
    return model.build()


@pytest.mark.parametrize("moment", ["before the first build", "before a resize"])
@pytest.mark.parametrize("form", ["literal", "folded", "weight"])
def test_others_get_the_results_of_their_own_bytes(form, moment, stored_plans, tmp_path):
    path, ones = tmp_path / "model.tflite", np.ones((2, 100), np.float32)
    path.write_bytes(scaling(2, form))
    live = Interpreter(str(path), experimental_delegates=[litecl.load_delegate(cache_dir=tmp_path)])
    if moment == "before a resize":
        live.allocate_tensors()
    with path.open("r+b") as file:
        file.write(scaling(3, form))
    assert set(run(live, [ones])[0].flat) in ({2}, {3})

    for factor in (2, 3):
        other = Delegated(scaling(factor, form), fallback="error", cache_dir=tmp_path)
        assert set(other.run([ones])[0].flat) == {factor}
