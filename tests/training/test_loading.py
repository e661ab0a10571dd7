import pytest

from advsynth.errors import InputError
from advsynth.models.factory import resolve
from advsynth.training import config_names, load_config
from advsynth.training.loading import arms_of


@pytest.mark.parametrize("name", config_names())
def test_shipped_configs_load_and_name_real_options(name):
    config = load_config(name)
    assert config.description
    assert load_config(config.to_record()) == config
    for arm in arms_of(config).values():
        if arm.task == "detection":
            resolve(arm.model.spec | {"class_names": ["a"]})


def test_the_rain_paper_compares_four_sets_on_two_detectors():
    arms = arms_of(load_config("paper-rtdetr-rain", {"schedule.epochs": 3}))
    rains = ["none", "analytical", "cyclegan", "style-transfer"]
    assert list(arms) == [f"{detector}/{rain}" for detector in ("rtdetr", "yolov8") for rain in rains]
    arm = arms["yolov8/cyclegan"]
    assert (arm.model.name, arm.data.conditions, arm.schedule.epochs) == ("yolov8x", ("none", "cyclegan"), 3)
    with pytest.raises(InputError, match=r"compares values of model\.name"):
        load_config("paper-rtdetr-rain", {"model.name": "fcos"})


def test_changes_replace_what_they_contradict_and_keep_the_rest():
    small = load_config("small")
    changed = load_config("small", {"schedule.epochs": 2, "model.name": "yolov8n", "data.crop": None})
    assert (changed.schedule.epochs, changed.schedule.steps, changed.data.crop) == (2, None, None)
    assert (changed.model.spec, changed.data.size) == ({"name": "yolov8n"}, small.data.size)
    assert load_config("small", {"model.name": "fcos"}) == small


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("optimizer: {learning_rate: 1}", "optimizer: unknown key 'learning_rate'"),
        ("batchsize: 2", "did you mean 'batch_size'"),
        ("optimizer: {lr: .nan}", "optimizer.lr"),
        ("schedule: {epochs: 1, steps: 1}", "not both"),
        ("seeds: [1, 1]", "given twice"),
        ("data: {zoom: [2, 1]}", "least first"),
        ("model: {name: yolo8n}", "did you mean 'yolov8n'"),
        ("model: {input_size: 64}", "set data.size"),
        ("weather: {depth: {units: m}}", "did you mean 'unit'"),
        ("compare: {a: {../up: {}}}", "name an arm"),
        ("compare: {a: {b: {seeds: [4]}}}", "same seeds"),
        ("task: [detection]", "unknown task"),
        ("format_version: 2", "newer advsynth"),
        ("- a list", "a config is YAML with keys"),
    ],
)
def test_a_faulty_file_gets_one_line(text, message, tmp_path):
    (tmp_path / "mine.yaml").write_text(text)
    with pytest.raises(InputError, match=message) as error:
        load_config(tmp_path / "mine.yaml")
    assert "\n" not in str(error.value)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_as_editors_save_it(encoding, tmp_path):
    text = "optimizer:\r\n  lr: 1e-3\r\nmodel:\r\ndata:\r\n  classes: [绝缘子, 7]\r\n"
    (tmp_path / "mine.yaml").write_bytes(text.encode(encoding))
    config = load_config(tmp_path / "mine.yaml")
    assert (config.name, config.optimizer.lr, config.data.classes) == ("mine", 0.001, ("绝缘子", "7"))


def test_a_dataset_in_place_of_a_config_says_what_to_type(shapes):
    with pytest.raises(InputError, match="write --data"):
        load_config(str(shapes))
