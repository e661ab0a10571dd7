"""The layers of an ImageNet network on which style transfer compares images."""

import itertools
import json
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor, nn

from advsynth.errors import InputError
from advsynth.offline import silence

# Gatys' content layer is the second convolution of VGG's fourth block.
_VGG_CONTENT = "relu4_2"
_RESNET_CONTENT = "layer2"


class StyleFeatures(nn.Module):
    """A timm VGG or ResNet, cut after the last layer that is needed, with its weights still to be loaded.

    Attributes:
        style_layers: For a VGG, the first activation of each block; for a ResNet, its stem and first three stages.
    """

    mean: Tensor
    std: Tensor

    def __init__(self, architecture: str) -> None:
        super().__init__()
        silence("huggingface")
        import timm

        if architecture not in timm.list_models(module=["vgg", "resnet"]):
            raise InputError(f"style transfer takes its features from a timm VGG or ResNet, not {architecture!r}")
        # On the meta device, VGG's 500 MB classifier is never made.
        with torch.device("meta"):
            net = timm.create_model(architecture)
        if architecture.startswith("vgg"):
            self._taps = _vgg_activations(net.features)
            self.style_layers = [name for name in self._taps.values() if name.endswith("_1")]
            self.content_layer, self._prefix = _VGG_CONTENT, "features."
            self.layers = net.features[: next(int(at) for at, name in self._taps.items() if name == "relu5_1") + 1]
        else:
            self.style_layers = ["act1", "layer1", "layer2", "layer3"]
            self._taps = {name: name for name in self.style_layers}
            self.content_layer, self._prefix = _RESNET_CONTENT, ""
            self.layers = nn.Sequential()
            for name in ("conv1", "bn1", "act1", "maxpool", "layer1", "layer2", "layer3"):
                self.layers.add_module(name, getattr(net, name))
        for key in ("mean", "std"):
            self.register_buffer(key, torch.tensor(net.pretrained_cfg[key]).view(3, 1, 1), persistent=False)

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        """RGB in 0..1, (B, 3, H, W), to the maps of the style and content layers by name."""
        maps, features = (images - self.mean) / self.std, {}
        for place, layer in self.layers.named_children():
            maps = layer(maps)
            if (name := self._taps.get(place)) in (*self.style_layers, self.content_layer):
                features[name] = maps
        return features

    def load(self, weights: Path) -> None:
        """Read only its own layers from the whole network's safetensors file."""
        with safe_open(weights, "pt") as file:
            state = {key: file.get_tensor(self._prefix + key) for key in self.layers.state_dict()}
        self.layers.load_state_dict(state, assign=True)


def load_style_features(folder: Path, name: str) -> StyleFeatures:
    """The frozen network in a timm model's folder, which messages call `name`."""
    try:
        architecture = json.loads((folder / "config.json").read_bytes())["architecture"]
    except (OSError, ValueError, LookupError, TypeError):
        raise InputError(f"{name} is not a timm model: it needs a config.json that names its architecture") from None
    features = StyleFeatures(architecture)
    try:
        features.load(min(folder.glob("*.safetensors")))
    except (RuntimeError, SafetensorError) as error:
        raise InputError(f"{name} does not hold the weights of timm's {architecture}") from error
    return features.float().eval().requires_grad_(False)


def _vgg_activations(layers: nn.Sequential) -> dict[str, str]:
    """The usual names, such as ``relu3_1``, by place."""
    names, block, count = {}, 1, itertools.count(1)
    for place, layer in layers.named_children():
        if isinstance(layer, nn.ReLU):
            names[place] = f"relu{block}_{next(count)}"
        elif isinstance(layer, nn.MaxPool2d):
            block, count = block + 1, itertools.count(1)
    return names
