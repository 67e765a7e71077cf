"""Optimisers, which turn a loss into `updates`, and a bridge to SciPy's."""

from graphc.optim.base import Optimizer
from graphc.optim.clipping import clip_by_norm
from graphc.optim.rules import SGD, Adam, AdamW, RMSProp
from graphc.optim.solvers import scipy_minimize

__all__ = ["SGD", "Adam", "AdamW", "Optimizer", "RMSProp", "clip_by_norm", "scipy_minimize"]
