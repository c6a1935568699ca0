import numpy as np
import pytest

from specguard.sources import file_arrays
from specguard.sources.files import StoredFile

STORED = np.arange(600 * 30 * 8, dtype=">i4").reshape(600, 30, 8)


@pytest.mark.parametrize(
    "view",
    [
        STORED,
        STORED.T,
        STORED.transpose(1, 0, 2),
        STORED[:, 0],
        STORED[::7, ::3],
        np.broadcast_to(STORED[0], (9, 30, 8)),
    ],
)
@pytest.mark.parametrize(
    "key", [(), (slice(2, 7),), (slice(3, 4), slice(1, 5)), (slice(5, 10**6),), (slice(4, 4),)]
)
def test_a_column_in_a_file_reads_as_the_array_does(tmp_path, view, key):
    (tmp_path / "data").write_bytes(b"head" + STORED.tobytes())
    column = file_arrays.strided(StoredFile(tmp_path / "data"), 4, view.shape, view.dtype, view.strides)
    np.testing.assert_array_equal(column.read(key), view[key], strict=True)
