"""Checks gradients against finite differences."""

from graphc.gradcheck.arrays import assert_allclose, avoid
from graphc.gradcheck.check import check_grad
from graphc.gradcheck.numerical import NondifferentiableError, numerical_grad

__all__ = ["NondifferentiableError", "assert_allclose", "avoid", "check_grad", "numerical_grad"]
