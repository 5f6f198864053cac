import gguf
import ml_dtypes
import numpy as np
import pytest

from benchmarks.weights import random_stored
from clinfer.frontends.checkpoints.formats import TYPES, Stored, fp8
from clinfer.nn.indexing import take

pytestmark = pytest.mark.usefixtures("schedule")


@pytest.mark.parametrize("name", TYPES)
def test_a_format_decodes_exactly_as_the_gguf_package_does(case, name):
    stored, kind = random_stored(case.generator, name, 5, 512), gguf.GGMLQuantizationType[name]
    wanted = gguf.dequantize(stored.data, kind)
    assert TYPES[name].number == kind.value
    np.testing.assert_array_equal(stored.decoded(), wanted)
    np.testing.assert_array_equal(case.run(stored.value())[0], wanted)


def test_every_format_of_the_gguf_package_is_there():
    assert {kind.name for kind in gguf.quants._type_traits} <= TYPES.keys()


def test_every_8_bit_float(case):
    codes = np.arange(256, dtype=np.uint8).reshape(8, 32)
    codes[codes % 128 == 127] = 0  # NaNs
    stored = Stored(fp8(32), np.hstack([np.full((8, 1), 0.3, "<f4").view(np.uint8), codes]))
    wanted = codes.view(ml_dtypes.float8_e4m3fn).astype(np.float32) * np.float32(0.3)
    np.testing.assert_array_equal(stored.decoded(), wanted)
    np.testing.assert_array_equal(case.run(stored.value())[0], wanted)


@pytest.mark.parametrize("name", ["F16", "Q4_0", "Q6_K"])
def test_rows_of_packed_weights_can_be_picked(case, name):
    weights = random_stored(case.generator, name, 21, 256).value()
    case.check(take(weights, case.input([case.size(9)], np.int32), 0))
