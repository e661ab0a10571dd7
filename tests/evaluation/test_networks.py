import numpy as np
import pytest
import torch
from torch import nn

from advsynth.datasets import read_dataset, read_photo
from advsynth.errors import InputError, OutputError
from advsynth.evaluation import evaluate, stress
from advsynth.evaluation.predictors import InferenceSettings, load_predictor
from advsynth.models.checkpoint import save_model
from advsynth.models.detector import Detections, Detector
from advsynth.models.factory import build_model


class RedNet(Detector):
    """One convolution that answers to red, and a box around all that is red."""

    def __init__(self):
        super().__init__("red", ["dog", "Square"], 256)
        self.backbone = nn.Sequential(nn.Conv2d(3, 1, 32, stride=32, bias=False))
        self.backbone[0].weight.data[:] = torch.tensor([1.0, -1.0, 0.0]).view(1, 3, 1, 1)
        self.seen = []
        self.backbone[0].register_forward_hook(lambda module, _, made: self.seen.append((module.training, made.dtype)))

    def padded_predict(self, images):
        assert self.backbone(images).dtype == torch.float32
        found = []
        for image in images:
            rows, columns = (image[0, :, :64] - image[1, :, :64] > 0.4).nonzero().T
            box = torch.stack([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1])
            found.append(
                Detections(box[None].float(), torch.ones(1, device=box.device), torch.ones(1).long().to(box.device))
            )
        return found


@pytest.fixture(scope="module")
def photo(dataset):
    return read_photo(read_dataset(dataset).images[0]).pixels


def test_a_detector_in_memory_is_scored_in_the_photographs_pixels_and_left_as_it_was(dataset):
    model = RedNet().train()
    result = evaluate(dataset, model, batch_size=4, precision="bf16")
    assert (result.scores.overall.precision, result.scores.overall.recall) == (1, pytest.approx(1 / 3))
    assert result.map50 == pytest.approx(result.map50_95)
    assert set(model.seen) == {(False, torch.bfloat16)}
    assert result.details["speed"]["parameters"] == 3 * 32 * 32
    assert result.details["speed"]["gflops"] == pytest.approx(2 * 3 * 256 * 192 / 1e9)
    model.backbone(torch.zeros(1, 3, 32, 32))
    assert model.seen[-1] == (True, torch.float32)


def test_the_heatmap_lies_on_what_the_network_answers_to_despite_padding():
    image = np.full((65, 256, 3), 110, np.uint8)
    image[32:64, 32:64] = 220, 20, 20
    response = load_predictor(RedNet()).response(image)
    assert response.shape == image.shape[:2]
    assert np.unravel_index(response.argmax(), response.shape) == pytest.approx((48, 48), abs=2)


def test_a_sweep_does_not_resume_with_other_weights(dataset, tmp_path):
    model, options = RedNet(), {"out": tmp_path, "sweeps": {"haze": [5000]}, "limit": 1, "resamples": 5}
    stress(dataset, model, **options)
    model.seen.clear()
    assert (stress(dataset, model, **options).reused, model.seen) == (2, [])
    model.backbone[0].weight.data[0, 0, 0, 0] += 1e-3
    with pytest.raises(OutputError, match="another model"):
        stress(dataset, model, **options)


def test_a_checkpoint_finds_what_the_detector_found(dataset, photo, tmp_path):
    torch.manual_seed(0)
    spec = {"name": "fcos", "class_names": ["square"], "backbone": "resnet18", "width": 64, "head_convs": 1}
    model = build_model(spec | {"input_size": 64}).eval()
    nn.init.zeros_(model.net.head.classification_head.cls_logits.bias)
    nn.init.ones_(model.net.head.regression_head.bbox_reg.bias)
    save_model(model, tmp_path / "run" / "model.safetensors")
    result = evaluate(dataset, tmp_path / "run", device="cpu", out=tmp_path / "out", pictures=1, heatmaps=True)
    assert len(result.found[0].scores) > 0
    assert result.found[0].scores == pytest.approx(model.detect([photo])[0].scores.numpy())
    assert len(list(tmp_path.glob("out/pictures/*.heatmap.jpg"))) == 1


@pytest.fixture(scope="module")
def detr(tmp_path_factory):
    from transformers import DetrConfig, DetrForObjectDetection, DetrImageProcessor, ResNetConfig

    torch.manual_seed(0)
    backbone = ResNetConfig(embedding_size=8, hidden_sizes=[8] * 4, depths=[1] * 4, out_features=["stage4"])
    slim = {"d_model": 16, "encoder_layers": 1, "decoder_layers": 1, "encoder_ffn_dim": 16, "decoder_ffn_dim": 16}
    config = DetrConfig(backbone_config=backbone, num_queries=5, id2label={0: "dog", 1: "square"}, init_std=0.5, **slim)
    model, processor = (
        DetrForObjectDetection(config).eval(),
        DetrImageProcessor(size={"shortest_edge": 64, "longest_edge": 99}),
    )
    folder = tmp_path_factory.mktemp("detr")
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    return folder, model, processor


def test_a_transformers_folder_finds_what_transformers_finds_whatever_shares_its_batch(detr, photo):
    folder, model, processor = detr
    with torch.no_grad():
        outputs = model(**processor(images=photo, return_tensors="pt"))
    expected = processor.post_process_object_detection(outputs, 0.001, [photo.shape[:2]])[0]
    predictor = load_predictor(folder, InferenceSettings("cpu"))
    found = predictor.predict([photo, photo[:, :40]])[0]
    assert len(found.boxes) > 0
    assert found.boxes[:, :2] + found.boxes[:, 2:] == pytest.approx(expected["boxes"][:, 2:].numpy(), abs=0.05)
    assert found.labels == [("dog", "square")[label] for label in expected["labels"]]
    assert predictor.response(photo).max() == 1
    larger = load_predictor(folder, InferenceSettings("cpu", "bf16", image_size=192))
    assert larger.cost(photo)["gflops"] > 3 * predictor.cost(photo)["gflops"]


def test_an_ultralytics_file_is_given_its_colours_the_right_way_round(photo, tmp_path):
    pytest.importorskip("ultralytics")
    net = build_model({"name": "yolov8n", "class_names": ["square"]}).net
    net.names, net.args = {0: "square"}, {"imgsz": 128}
    torch.save({"model": net, "train_args": {"imgsz": 128}}, tmp_path / "it's mine.pt")
    predictor = load_predictor(tmp_path / "it's mine.pt", InferenceSettings("cpu", "bf16"))
    given = []
    first = next(module for module in predictor.module.modules() if isinstance(module, nn.Conv2d))
    first.register_forward_pre_hook(lambda _, inputs: given.append(inputs[0]))
    found = predictor.predict([photo])[0]
    assert (given[0][0].permute(1, 2, 0) * 255).round().byte().numpy().tolist() == photo.tolist()
    assert set(found.labels) == {"square"}
    assert predictor.response(photo[:70]).shape == (70, 128)
    assert predictor.cost(photo)["parameters"] == sum(parameter.numel() for parameter in net.parameters())


@pytest.mark.parametrize(
    ("name", "contents", "message"),
    [
        ("yolov8n.pt", None, "never downloaded"),
        ("model.safetensors", b"junk", "not a safetensors file"),
        ("model.onnx", b"junk", "is not a model; give a checkpoint"),
        ("nothing", None, "does not exist"),
    ],
)
def test_what_is_not_a_model_is_refused(tmp_path, name, contents, message):
    if contents:
        (tmp_path / name).write_bytes(contents)
    with pytest.raises(InputError, match=message):
        load_predictor(tmp_path / name)


@pytest.mark.cuda
@pytest.mark.parametrize("precision", ["fp32", "bf16", "fp16"])
def test_networks_run_on_cuda(dataset, detr, photo, precision):
    result = evaluate(dataset, RedNet(), device="cuda", precision=precision)
    assert (result.scores.overall.precision, result.details["speed"]["device"]) == (1, "cuda:0")
    on_gpu, on_cpu = (load_predictor(detr[0], InferenceSettings(device, precision)) for device in ("cuda", "cpu"))
    assert on_gpu.cost(photo)["gflops"] == pytest.approx(on_cpu.cost(photo)["gflops"], rel=0.05)
    assert on_gpu.response(photo).max() == 1
