import json

import torch
from safetensors.torch import save_file

from advsynth.models.style_features import load_style_features


def test_a_resnet_whose_blur_filters_are_in_no_file_gives_timms_features(tmp_path):
    import timm

    net, images = timm.create_model("resnetblur18").eval(), torch.rand(1, 3, 32, 32)
    save_file(net.state_dict(), tmp_path / "model.safetensors")
    (tmp_path / "config.json").write_text(json.dumps({"architecture": "resnetblur18"}))
    features = load_style_features(tmp_path, "blur").to("cpu")
    expected = net.layer1(net.maxpool(net.act1(net.bn1(net.conv1((images - features.mean) / features.std)))))
    torch.testing.assert_close(features(images)["layer1"], expected)
