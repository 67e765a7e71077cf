"""With the same weights, layers and losses give what PyTorch's give."""

import numpy as np
import pytest

from graphc import graph, nn

torch = pytest.importorskip("torch")
F = torch.nn.functional


def normal(*shape):
    return torch.tensor(np.random.default_rng(shape).normal(size=shape))


def randomised(module):
    for parameter in module.double().parameters():
        parameter.data = normal(*parameter.shape) * 0.5 + parameter.data
    return module


def fill(layer, *tensors):
    """Gives the layer's Variables, in order, the tensors' values."""
    for variable, tensor in zip(layer.variables.values(), tensors, strict=True):
        variable.value = tensor.detach().numpy()
    return layer


def assert_same(ours, theirs, *inputs):
    """The value, and the gradient of the first input."""
    first = inputs[0].clone().requires_grad_()
    expected = theirs(first, *inputs[1:])
    weights = normal(*expected.shape)
    expected.backward(weights)
    feeds = {graph.Placeholder(x.shape[1:], True, x.numpy().dtype): x.numpy() for x in inputs}
    y = ours(*feeds)
    grad_y = graph.Placeholder(y.shape, batched=True)
    results = graph.run((y, graph.Grad(y, next(iter(feeds)), grad_y)), feeds | {grad_y: weights})
    for result, tensor in zip(results, (expected.detach(), first.grad)):
        np.testing.assert_allclose(result, tensor.numpy(), rtol=1e-8, atol=1e-10, strict=True)


def channels_last(function):
    return lambda x: function(x.movedim(-1, 1)).movedim(1, -1)


def test_linear_layers(backend):
    dense = randomised(torch.nn.Linear(3, 2))
    assert_same(fill(nn.Dense(3, 2), dense.weight.T, dense.bias), dense, normal(4, 3))
    both = randomised(torch.nn.Bilinear(3, 2, 4))
    ours = fill(nn.Bilinear(3, 2, 4), both.weight.permute(1, 2, 0), both.bias)
    assert_same(ours, both, normal(2, 5, 3), normal(2, 5, 2))
    conv = randomised(torch.nn.Conv2d(4, 6, (3, 2), 2, 1, 2, 2))
    ours = fill(nn.Conv2d(4, 6, (3, 2), 2, 1, 2, 2), conv.weight.permute(2, 3, 1, 0), conv.bias)
    assert_same(ours, channels_last(conv), normal(2, 7, 6, 4))


def test_normalization(backend):
    x = normal(3, 2, 4, 6)
    layer = randomised(torch.nn.LayerNorm((4, 6)))
    assert_same(fill(nn.LayerNorm((4, 6)), *layer.parameters()), layer, x)
    group = randomised(torch.nn.GroupNorm(2, 6))
    assert_same(fill(nn.GroupNorm(2, 6), *group.parameters()), channels_last(group), x)

    norm = randomised(torch.nn.BatchNorm2d(6))
    ours = fill(nn.BatchNorm(6), *norm.parameters(), norm.running_mean, norm.running_var)
    assert_same(lambda x: ours(x, training=True), channels_last(norm), x)
    (image,) = graph.placeholders(list(ours.updates.values()))
    graph.run([], {image: x}, updates=ours.updates)
    assert_same(ours, channels_last(norm.eval()), x)


@pytest.mark.parametrize("name", ["GRU", "LSTM"])
def test_recurrence_over_padded_sequences(name, backend):
    module = randomised(getattr(torch.nn, name)(3, 4))
    layer = fill(getattr(nn, name)(3, 4), *(p.t() for p in module.parameters()))

    def theirs(xs, lengths):
        packed = torch.nn.utils.rnn.pack_padded_sequence(xs, lengths, True, enforce_sorted=False)
        return torch.nn.utils.rnn.pad_packed_sequence(module(packed)[0], True)[0]

    lengths = torch.tensor([2, 5, 1])
    assert_same(lambda xs, n: layer(xs, length=n)[0], theirs, normal(3, 5, 3), lengths)


def test_attention(backend):
    module = randomised(torch.nn.MultiheadAttention(6, 2, batch_first=True))
    pairs = zip(module.in_proj_weight.T.chunk(3, 1), module.in_proj_bias.chunk(3))
    tensors = [*(x for pair in pairs for x in pair), module.out_proj.weight.T, module.out_proj.bias]
    layer = fill(nn.MultiHeadAttention(6, 2), *tensors)
    future = torch.ones(4, 4, dtype=torch.bool).triu(1)
    assert_same(
        lambda x, real: layer(x, mask=real, causal=True),
        lambda x, real: module(x, x, x, key_padding_mask=~real, attn_mask=future)[0],
        normal(2, 4, 6),
        torch.tensor([[True, False, True, True], [True, True, False, False]]),
    )


def pyramid(x):
    levels = (channels_last(torch.nn.AdaptiveMaxPool2d(n))(x).flatten(1) for n in (1, 3))
    return torch.cat(list(levels), 1)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (nn.gelu, F.gelu),
        (lambda x: nn.gelu(x, True), lambda x: F.gelu(x, approximate="tanh")),
        (nn.hard_tanh, F.hardtanh),
        (lambda x: nn.normalize(x, 3, -1), lambda x: F.normalize(x, 3, -1)),
        (lambda x: nn.local_response_norm(x, 4), channels_last(torch.nn.LocalResponseNorm(4))),
        (lambda x: nn.spatial_pyramid_pooling(x, (1, 3)), pyramid),
        (lambda x: nn.depth_to_space(x, 2, "CRD"), channels_last(torch.nn.PixelShuffle(2))),
        (lambda x: nn.space_to_depth(x, 2, "CRD"), channels_last(torch.nn.PixelUnshuffle(2))),
    ],
)
def test_functions(ours, theirs, backend):
    assert_same(ours, theirs, normal(2, 4, 2, 8))


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (nn.softmax_cross_entropy, F.cross_entropy),
        (nn.sigmoid_cross_entropy, F.binary_cross_entropy_with_logits),
        (nn.squared_error, F.mse_loss),
        (nn.absolute_error, F.l1_loss),
        (nn.huber, F.huber_loss),
    ],
)
def test_losses(ours, theirs, backend):
    def each(z, t):
        return theirs(z, t, reduction="none").reshape(len(z), -1).sum(1)

    assert_same(ours, each, normal(3, 4) * 2, normal(4, 3).T.softmax(1))


def test_ctc(backend):
    def theirs(z, *rest):
        return F.ctc_loss(z.log_softmax(2).transpose(0, 1), *rest, reduction="none")

    labels = torch.tensor([[1, 1, 2, 4, 4], [3, 2, 3, 0, 0], [0, 0, 0, 0, 0]])
    lengths = torch.tensor([20, 11, 4]), torch.tensor([5, 3, 0])
    assert_same(nn.ctc, theirs, normal(3, 20, 5), labels, *lengths)
