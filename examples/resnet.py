"""Classifies a photograph with the published ResNet-18, and maps the pixels that mattered.

The weights, timm/resnet18.a1_in1k (47 MB), come from the Hugging Face Hub unless --weights names
a file.
"""

import argparse

import numpy as np
from matplotlib.figure import Figure
from PIL import Image, ImageOps
from sklearn.datasets import load_sample_image

from graphc import graph, nn

MEAN, DEVIATION = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])


# The attributes are named as in the published file, so that `.variables` matches its keys.
class Block(nn.Layer):
    def __init__(self, n_in, n_out, step):
        self.conv1 = nn.Conv2d(n_in, n_out, 3, step, padding=1, bias=False)
        self.bn1 = nn.BatchNorm(n_out)
        self.conv2 = nn.Conv2d(n_out, n_out, 3, padding=1, bias=False)
        self.bn2 = nn.BatchNorm(n_out)
        shrink = [nn.Conv2d(n_in, n_out, 1, step, bias=False), nn.BatchNorm(n_out)]
        self.downsample = nn.Sequential(*shrink) if step > 1 else nn.Sequential()

    def __call__(self, x):
        y = self.bn2(self.conv2(graph.ReLU(self.bn1(self.conv1(x)))))
        return graph.ReLU(y + self.downsample(x))


class ResNet18(nn.Layer):
    def __init__(self, width=64, classes=1000):
        def stage(n_in, n_out, step):
            return nn.Sequential(Block(n_in, n_out, step), Block(n_out, n_out, 1))

        self.conv1 = nn.Conv2d(3, width, 7, step=2, padding=3, bias=False)
        self.bn1 = nn.BatchNorm(width)
        self.layer1 = stage(width, width, 1)
        self.layer2 = stage(width, 2 * width, 2)
        self.layer3 = stage(2 * width, 4 * width, 2)
        self.layer4 = stage(4 * width, 8 * width, 2)
        self.fc = nn.Dense(8 * width, classes)

    def __call__(self, image):
        x = graph.ReLU(self.bn1(self.conv1((image - MEAN) / DEVIATION)))
        x = graph.MaxPooling2d(x, 3, step=2, padding=1)
        x = self.layer4(self.layer3(self.layer2(self.layer1(x))))
        return self.fc(x.mean((0, 1)))


def from_torch(name, array):
    """PyTorch keeps the output channels first; graphc keeps them last."""
    return array.transpose(2, 3, 1, 0) if array.ndim == 4 else array.T


def explain(model, pixels):
    """The logits of one image, and the size of the best logit's gradient at each pixel."""
    image = graph.Placeholder(pixels.shape, dtype=pixels.dtype, name="image")
    logits = model(image)
    saliency = abs(graph.Grad(logits.max(), image)).max(-1)
    return graph.run((logits, saliency), {image: pixels})


def published_weights():
    from huggingface_hub import hf_hub_download

    return hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")


def read_photograph(path, side):
    """The central square, in RGB from 0 to 1. Without a path, it shows a dahlia."""
    picture = Image.open(path) if path else Image.fromarray(load_sample_image("flower.jpg"))
    return np.float32(ImageOps.fit(picture.convert("RGB"), (side, side))) / 255


def plot(pixels, saliency, path):
    figure = Figure(figsize=(8, 4), layout="constrained")
    left, right = figure.subplots(1, 2, subplot_kw={"xticks": [], "yticks": []})
    left.imshow(pixels)
    right.imshow(saliency, cmap="inferno", vmax=np.quantile(saliency, 0.99))
    figure.savefig(path)


def main(photograph=None, weights=None, path="saliency.png", side=224, width=64):
    with graph.default_dtype("float32"):
        model = ResNet18(width)
    graph.load_values(weights or published_weights(), model.variables, convert=from_torch)

    pixels = read_photograph(photograph, side)
    logits, saliency = explain(model, pixels)
    for index in np.argsort(-logits)[:5]:
        print(f"ImageNet class {index}: logit {logits[index]:.2f}")
    plot(pixels, saliency, path)
    print(f"The saliency map is in {path}")
    return logits, saliency


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photograph", nargs="?")
    parser.add_argument("--weights")
    parser.add_argument("--path", default="saliency.png")
    main(**vars(parser.parse_args()))
