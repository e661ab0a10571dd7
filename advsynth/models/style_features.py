"""The layers of an ImageNet network on which style transfer compares images."""

import json
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor, nn

from advsynth.errors import InputError
from advsynth.offline import silence


class StyleFeatures(nn.Module):
    """A timm VGG or ResNet, cut after the last layer that is needed, with its weights from a safetensors file.

    Attributes:
        style_layers: For a VGG, the first activation of each block; for a ResNet, its stem and first three stages.
        content_layer: For a VGG, Gatys' choice; for a ResNet, its second stage.
    """

    def __init__(self, architecture: str, weights: Path) -> None:
        super().__init__()
        silence("huggingface")
        import timm

        if architecture not in timm.list_models(module=["vgg", "resnet"]):
            raise InputError(f"style transfer takes its features from a timm VGG or ResNet, not {architecture!r}")
        # On the meta device, VGG's 500 MB classifier is never made. Blur filters are in no file, so must be made.
        with torch.device("cpu" if "blur" in architecture else "meta"):
            net = timm.create_model(architecture)
        if architecture.startswith("vgg"):
            self._taps = _vgg_activations(net.features)
            self.style_layers = [name for name in self._taps.values() if name.endswith("_1")]
            self.content_layer, prefix = "relu4_2", "features."
            self.layers = net.features[: next(int(at) for at, name in self._taps.items() if name == "relu5_1") + 1]
        else:
            self.style_layers = ["act1", "layer1", "layer2", "layer3"]
            self.content_layer, prefix = "layer2", ""
            kept = ["conv1", "bn1", "act1", "maxpool", "layer1", "layer2", "layer3"]
            self._taps = {name: name for name in kept}
            self.layers = nn.ModuleDict({name: getattr(net, name) for name in kept})
        with safe_open(weights, "pt") as file:
            state = {key: file.get_tensor(prefix + key) for key in self.layers.state_dict()}
        self.layers.load_state_dict(state, assign=True)
        self.mean = nn.Buffer(torch.tensor(net.pretrained_cfg["mean"]).view(3, 1, 1), persistent=False)
        self.std = nn.Buffer(torch.tensor(net.pretrained_cfg["std"]).view(3, 1, 1), persistent=False)

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        """RGB in 0..1, (B, 3, H, W), to the maps of the style and content layers by name."""
        maps, features = (images - self.mean) / self.std, {}
        for place, layer in self.layers.named_children():
            maps = layer(maps)
            if (name := self._taps.get(place)) in (*self.style_layers, self.content_layer):
                features[name] = maps
        return features


def load_style_features(folder: Path, name: str) -> StyleFeatures:
    """The frozen network in a timm model's folder, which messages call `name`."""
    try:
        architecture = json.loads((folder / "config.json").read_bytes())["architecture"]
    except (OSError, ValueError, LookupError, TypeError):
        raise InputError(f"{name} is not a timm model: it needs a config.json that names its architecture") from None
    try:
        features = StyleFeatures(architecture, min(folder.glob("*.safetensors")))
    except (RuntimeError, SafetensorError) as error:
        raise InputError(f"{name} does not hold the weights of timm's {architecture}") from error
    return features.float().eval().requires_grad_(False)


def _vgg_activations(layers: nn.Sequential) -> dict[str, str]:
    """The usual names, such as ``relu3_1``, by place."""
    names, block, count = {}, 1, 0
    for place, layer in layers.named_children():
        if isinstance(layer, nn.ReLU):
            count += 1
            names[place] = f"relu{block}_{count}"
        elif isinstance(layer, nn.MaxPool2d):
            block, count = block + 1, 0
    return names
