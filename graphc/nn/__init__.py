"""Layers, functions and losses. Each describes one example, with channels on the last axis."""

from graphc.nn.attention import MultiHeadAttention
from graphc.nn.connectionist import ctc
from graphc.nn.functions import (
    crelu,
    depth_to_space,
    gelu,
    hard_tanh,
    local_response_norm,
    normalize,
    space_to_depth,
    spatial_pyramid_pooling,
)
from graphc.nn.graphs import GGNNUpdate, MPNNUpdate, Set2Set
from graphc.nn.layer import Layer, Sequential
from graphc.nn.linear import Bilinear, Conv2d, Dense, Embedding, Maxout
from graphc.nn.losses import (
    absolute_error,
    contrastive,
    huber,
    sigmoid_cross_entropy,
    softmax_cross_entropy,
    squared_error,
)
from graphc.nn.normalization import BatchNorm, GroupNorm, LayerNorm
from graphc.nn.recurrent import GRU, LSTM
from graphc.nn.sampling import Dropout, NegativeSampling

__all__ = [
    "GRU",
    "LSTM",
    "BatchNorm",
    "Bilinear",
    "Conv2d",
    "Dense",
    "Dropout",
    "Embedding",
    "GGNNUpdate",
    "GroupNorm",
    "Layer",
    "LayerNorm",
    "MPNNUpdate",
    "Maxout",
    "MultiHeadAttention",
    "NegativeSampling",
    "Sequential",
    "Set2Set",
    "absolute_error",
    "contrastive",
    "crelu",
    "ctc",
    "depth_to_space",
    "gelu",
    "hard_tanh",
    "huber",
    "local_response_norm",
    "normalize",
    "sigmoid_cross_entropy",
    "softmax_cross_entropy",
    "space_to_depth",
    "spatial_pyramid_pooling",
    "squared_error",
]
