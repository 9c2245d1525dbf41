"""What is particular to NumPy, and to arrays that only speak DLPack."""

import ml_dtypes
import numpy as np
import pytest

import tensieve


def test_a_read_only_array_is_read_but_not_written():
    x = np.frombuffer(bytes(range(4)), np.uint8)
    assert tensieve.contiguous(x).tolist() == [0, 1, 2, 3]
    with pytest.raises(ValueError, match=r"out: .*read-only"):
        tensieve.fill(x, 1)


@pytest.mark.parametrize("scalar", [np.float32(2), np.float64(2), ml_dtypes.bfloat16(2), np.True_])
def test_a_scalar_is_a_read_only_tensor(scalar):
    expanded = tensieve.expand(scalar, 2)
    assert expanded.dtype == scalar.dtype
    assert list(expanded) == [scalar, scalar]
    assert list(tensieve.fill(np.zeros(1, scalar.dtype), scalar)) == [scalar]
    with pytest.raises(ValueError, match="read-only"):
        tensieve.fill(scalar, 0)


def test_a_scalar_of_another_type_is_not_converted():
    with pytest.raises(TypeError, match=r"int64.*only a Python number"):
        tensieve.fill(np.zeros(2, "float32"), np.int64(1))


def test_a_byte_swapped_array():
    with pytest.raises(TypeError, match="byte-swapped"):
        tensieve.contiguous(np.zeros(3, np.dtype("float32").newbyteorder()))


def test_a_misaligned_array():
    with pytest.raises(ValueError, match="align"):
        tensieve.contiguous(np.zeros(17, np.uint8)[1:].view("float32"))


def test_complex_numbers_need_only_be_aligned_to_their_parts():
    x = np.arange(5, dtype="float32")[1:].view("complex64")
    assert tensieve.contiguous(x).tolist() == [1 + 2j, 3 + 4j]


def test_a_stride_that_is_no_multiple_of_the_element():
    field = np.ones(3, [("a", "float32"), ("b", "uint8")])["a"]
    with pytest.raises(ValueError, match="stride of axis 0 is 5 bytes"):
        tensieve.contiguous(field)
    assert tensieve.contiguous(field[:1]).tolist() == [1]


@pytest.mark.parametrize(
    "dtype",
    ["O", "U1", "M8[s]", "V2", "i2,i2", ml_dtypes.float8_e4m3fnuz, ml_dtypes.float8_e5m2fnuz],
)
def test_types_that_are_not_supported(dtype):
    for known in ("bfloat16", "float8_e4m3fn", "float8_e5m2", "int64"):
        tensieve.contiguous(np.zeros(2, known))
    with pytest.raises(TypeError, match="not supported"):
        tensieve.contiguous(np.zeros(2, dtype))


def test_too_many_axes():
    with pytest.raises(ValueError, match="rank is 33"):
        tensieve.contiguous(np.zeros((1,) * 33))


def test_a_masked_array_is_refused():
    with pytest.raises(TypeError, match="MaskedArray"):
        tensieve.contiguous(np.ma.masked_equal([1, 2], 1))


def test_a_memory_map(tmp_path):
    mapped = np.memmap(tmp_path / "array", "int32", "w+", shape=3)
    assert tensieve.fill(mapped, 7) is mapped
    assert tensieve.contiguous(mapped).tolist() == [7, 7, 7]


@pytest.mark.parametrize("length", [3, 3 << 20])
def test_results_are_ordinary_arrays(length):
    result = tensieve.expand(np.float32(1), length)
    assert result.flags.owndata
    assert result.flags.writeable
    result.resize(2 * length, refcheck=False)
    assert result.sum() == length


def test_a_large_result_begins_on_a_cache_line():
    results = [tensieve.expand(np.uint8(1), length) for length in (70_001, 70_017, 5_000_000)]
    assert [result.ctypes.data % 64 for result in results] == [0, 0, 0]
    with pytest.raises(MemoryError):
        tensieve.expand(np.uint8(1), 2**60)
    assert np._core.multiarray.get_handler_name() == "default_allocator"


class Foreign:
    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)


class OldForeign(Foreign):
    def __dlpack__(self, stream=None):
        return self.array.__dlpack__()


@pytest.mark.parametrize("foreign", [Foreign, OldForeign])
def test_any_dlpack_array_can_be_read(foreign):
    x = np.arange(6).reshape(2, 3).T
    assert (tensieve.contiguous(foreign(x), out=np.zeros_like(x)) == x).all()
    assert tensieve.masked_select(x, foreign(x > 3)).tolist() == [4, 5]
    with pytest.raises(TypeError, match="out is needed"):
        tensieve.contiguous(foreign(x))


def test_a_dlpack_array_is_written_only_if_it_says_that_it_may_be():
    x = np.zeros(2)
    assert tensieve.fill(Foreign(x), 1).array.tolist() == [1, 1]
    for out in (OldForeign(x), Foreign(np.broadcast_to(x, 2))):
        with pytest.raises(ValueError, match="read-only"):
            tensieve.fill(out, 2)
