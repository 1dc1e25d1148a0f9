"""How far a test of cross-validated predictions must be discounted.

Two alike patients in different folds each lend their outcome to the other's prediction. With no signal,
that raises the variance of a test statistic from 1 to these, which neither Wald nor the bootstrap can see.
"""

import math

import numpy as np
from scipy.special import erfc, erfcinv

SCORE_VARIANCE = 2.0
"""For a linear score."""
GROUP_VARIANCE = 1 + 2 / math.pi
"""For groups cut at such a score's median."""


def corrected_p(p: float, variance: float, *, fold: np.ndarray) -> float:
    """A two-sided normal test's p, for predictions from these folds. One fold shares nothing."""
    return float(erfc(erfcinv(p) / math.sqrt(variance))) if len(np.unique(fold)) > 1 else p
