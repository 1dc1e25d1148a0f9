"""Where a feature file's rows lie on the disk.

Training draws a few rows of each slide at every step. Opening an HDF5 file and walking its index of chunks
would take several times as long as the step itself.
"""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from slidesurv.bags.checks import as_float32, naming_faults


@dataclass(frozen=True)
class RowMap:
    """Runs of rows that follow one another in the file: each run's first row, and its place in bytes."""

    dtype: np.dtype
    row_bytes: int
    first_rows: np.ndarray
    offsets: np.ndarray

    @classmethod
    def of(cls, offsets: np.ndarray, dtype: np.dtype, row_bytes: int) -> "RowMap":
        """From the place (N,) of every row."""
        first_rows = np.r_[0, 1 + np.flatnonzero(np.diff(offsets) != row_bytes)]
        return cls(dtype, row_bytes, first_rows, offsets[first_rows])

    def read(self, path: Path, rows: np.ndarray) -> np.ndarray:
        run = self.first_rows.searchsorted(rows, side="right") - 1
        offsets = self.offsets[run] + (rows - self.first_rows[run]) * self.row_bytes
        with naming_faults(path), path.open("rb") as file:
            from_each_byte = sliding_window_view(np.memmap(file, np.uint8, "r"), self.row_bytes)
            return as_float32(from_each_byte[offsets].view(self.dtype))
