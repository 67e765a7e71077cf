"""Each example, at a small size, gives a known answer. They run on the default back end."""

import re

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from safetensors.numpy import load_file, save_file
from scipy import special, stats

from graphc import graph, nn

pytest.importorskip("sklearn")
pytest.importorskip("matplotlib")

from sklearn.gaussian_process import GaussianProcessRegressor, kernels

from examples import (
    clipped_gradients,
    convnet,
    digits,
    gaussian_process,
    likelihood,
    poisson,
    resnet,
)


@pytest.fixture(autouse=True)
def scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_digits_reaches_97_percent_and_says_so(capsys):
    digits.main()
    printed = capsys.readouterr()
    assert float(re.search(r"held-out images: ([\d.]+)%", printed.out)[1]) >= 97
    assert "100%" in printed.err


def test_likelihood_matches_scipy_and_the_fisher_information(capsys):
    samples = np.random.default_rng(0).gamma(2.5, 1 / 1.5, 500)
    shape, _, scale = stats.gamma.fit(samples, floc=0)
    information = 500 * np.array(
        [[special.polygamma(1, shape), -scale], [-scale, shape * scale**2]]
    )
    errors = np.sqrt(np.diag(np.linalg.inv(information)))
    np.testing.assert_allclose(likelihood.fit(samples), [[shape, 1 / scale], errors], rtol=1e-5)
    likelihood.main(500)
    assert f"shape: {shape:.3f} +- {errors[0]:.3f}" in capsys.readouterr().out


def test_gaussian_process_matches_scikit_learn(capsys):
    x, y = gaussian_process.noisy_wave(30)
    kernel = kernels.ConstantKernel() * kernels.RBF() + kernels.WhiteKernel()
    expected = GaussianProcessRegressor(kernel, alpha=0).fit(x[:, None], y)
    found, _ = gaussian_process.fit(x, y)
    np.testing.assert_allclose(found, np.exp(expected.kernel_.theta), rtol=1e-3)
    gaussian_process.main(30)
    assert f"log evidence {expected.log_marginal_likelihood_value_:.3f}" in capsys.readouterr().out


def test_poisson_finds_the_exact_solution(tmp_path):
    wave = np.sin(np.linspace(0, np.pi, 101))
    found = poisson.main(points=150, width=8, iterations=300)
    np.testing.assert_allclose(found, np.outer(wave, wave), atol=0.05)
    assert (tmp_path / "poisson.png").read_bytes().startswith(b"\x89PNG")


def test_clipped_gradients_match_a_loop():
    data = np.random.default_rng(0).normal(size=(6, 3)) * np.logspace(-2, 1, 6)[:, None]
    x, layer = graph.Placeholder((3,), batched=True), nn.Dense(3, 1)
    layer.weight.value, layer.bias.value = 0.5, 0
    loss = nn.squared_error(layer(x), 0)
    quiet = clipped_gradients.private_gradients(loss, [layer.weight, layer.bias], 1.5, noise=0)

    grads = [row.sum() * np.append(row, 1) for row in data]
    expected = np.mean([grad * min(1, 1.5 / np.linalg.norm(grad)) for grad in grads], axis=0)
    np.testing.assert_allclose(np.append(*graph.run(list(quiet.values()), {x: data})), expected)


def test_clipped_training_learns():
    assert clipped_gradients.main(epochs=10) > 0.85


def test_convnet_resumes_bit_for_bit():
    assert convnet.main(3, "unbroken.safetensors") > 0.9
    convnet.main(1, "resumed.safetensors")
    convnet.main(2, "resumed.safetensors")
    unbroken, resumed = (graph.load(f"{x}.safetensors").variables for x in ("unbroken", "resumed"))
    assert resumed["epoch"].value == 3
    assert list(unbroken) == list(resumed)
    for name, variable in unbroken.items():
        assert variable.value.tobytes() == resumed[name].value.tobytes(), name


def reference_resnet(p, image, convolve, pool):
    """ResNet-18 of one image in PyTorch's layout, on NumPy arrays or on tensors."""

    def unit(x, conv, norm, step):
        x = convolve(x, p[f"{conv}.weight"], step)
        keys = ("running_mean", "running_var", "weight", "bias")
        mean, variance, gain, shift = (p[f"{norm}.{key}"][:, None, None] for key in keys)
        return (x - mean) / (variance + 1e-5) ** 0.5 * gain + shift

    x = pool(unit(image, "conv1", "bn1", 2).clip(0))
    for stage, block in np.ndindex(4, 2):
        at, step = f"layer{stage + 1}.{block}.", 2 if stage and not block else 1
        y = unit(unit(x, at + "conv1", at + "bn1", step).clip(0), at + "conv2", at + "bn2", 1)
        skip = unit(x, at + "downsample.0", at + "downsample.1", 2) if step == 2 else x
        x = (y + skip).clip(0)
    return p["fc.weight"] @ x.mean((1, 2)) + p["fc.bias"]


def channels_first(pixels):
    return ((pixels - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]).transpose(2, 0, 1)


def numpy_resnet(p, pixels):
    def windows(x, size, step):
        padded = np.pad(x, [(0, 0), *[(size // 2, size // 2)] * 2])
        return sliding_window_view(padded, (size, size), (1, 2))[:, ::step, ::step]

    return reference_resnet(
        p,
        channels_first(pixels),
        lambda x, w, step: np.einsum("cyxij,ocij->oyx", windows(x, w.shape[-1], step), w),
        lambda x: windows(x, 3, 2).max((3, 4)),
    )


def test_resnet_with_small_random_weights(tmp_path):
    rng, p = np.random.default_rng(0), {}
    for name, variable in resnet.ResNet18(width=2).variables.items():
        shape = variable.shape
        if len(shape) == 1:
            p[name] = rng.uniform(0.5, 1, shape).astype(np.float32)
        else:
            shape = (shape[-1], shape[-2], *shape[:-2])
            p[name] = np.float32(rng.normal(size=shape) / np.sqrt(np.prod(shape[1:])))
    save_file(p, "weights.safetensors")

    logits, saliency = resnet.main(weights="weights.safetensors", side=36, width=2)
    pixels = resnet.read_photograph(None, 36).astype(np.float64)
    expected = numpy_resnet(p, pixels)
    np.testing.assert_allclose(logits, expected, atol=1e-4)
    nudges = np.zeros((3, *pixels.shape))
    nudges[:, 17, 20] = 1e-6 * np.eye(3)
    slopes = [(numpy_resnet(p, pixels + nudge).max() - expected.max()) / 1e-6 for nudge in nudges]
    np.testing.assert_allclose(saliency[17, 20], np.abs(slopes).max(), rtol=1e-3)
    assert saliency[17, 20] > 0
    assert (tmp_path / "saliency.png").read_bytes().startswith(b"\x89PNG")


def test_resnet_with_the_published_weights_matches_torch():
    torch, hub = pytest.importorskip("torch"), pytest.importorskip("huggingface_hub")
    path = hub.try_to_load_from_cache("timm/resnet18.a1_in1k", "model.safetensors")
    if not isinstance(path, str):
        pytest.skip("run examples/resnet.py once, to download the weights")

    logits, saliency = resnet.main(weights=path)
    image = torch.tensor(np.float32(channels_first(resnet.read_photograph(None, 224))))
    expected = reference_resnet(
        {name: torch.tensor(array) for name, array in load_file(path).items()},
        image.requires_grad_(),
        lambda x, w, step: torch.nn.functional.conv2d(x, w, None, step, w.shape[-1] // 2),
        lambda x: torch.nn.functional.max_pool2d(x, 3, 2, 1),
    )
    expected.max().backward()
    np.testing.assert_allclose(logits, expected.detach(), atol=1e-3)
    slopes = np.abs(image.grad.numpy() / resnet.DEVIATION[:, None, None]).max(0)
    # Rounding tips a few ReLUs the other way, which changes single pixels.
    assert np.linalg.norm(saliency - slopes) < 1e-2 * np.linalg.norm(slopes)
