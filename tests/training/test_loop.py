"""The loop on tasks that are not detection."""

import collections

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from advsynth.runs import OutputDirectory
from advsynth.training.batches import BatchOrder
from advsynth.training.config import ScheduleConfig, TrainConfig
from advsynth.training.distributed import make_accelerator
from advsynth.training.loop import fit
from advsynth.training.optimizers import lr_multiplier
from advsynth.training.task import RunContext, Task


class Ones:
    def __len__(self):
        return 3

    def load(self, index, epoch):
        return 1.0

    def collate(self, examples):
        return {"x": torch.tensor(examples)[:, None]}


class Rivals(Task):
    """The model chases its rival, which joins halfway and makes for 5. Each loss reaches both."""

    def __init__(self, config, context):
        super().__init__(config, context)
        self.model, self.rival = nn.Linear(1, 1, bias=False), nn.Linear(1, 1, bias=False)
        for network, start in ((self.model, 0.0), (self.rival, 1.0)):
            nn.init.constant_(network.weight, start)
        self.model.spec = {}
        self.examples, self.fingerprint, self.about, self.headline = Ones(), "", {}, "weight"

    def learners(self):
        return {"model": [(self.model.parameters(), 1.0)], "rival": [(self.rival.parameters(), 0.5)]}

    def losses(self, batch, done):
        yield "model", {"chase": (self.model(batch["x"]) - self.rival(batch["x"])).square().mean()}
        if done >= 0.5:
            yield "rival", {"flee": (self.rival(batch["x"]) - 5).square().mean() + self.model(batch["x"]).mean()}

    def validate(self):
        return {"all": {"weight": self.model.weight.item(), "rival": self.rival.weight.item()}}


def test_each_optimiser_learns_from_its_own_losses_alone(tmp_path):
    plain = {"name": "sgd", "lr": 0.25, "momentum": 0, "weight_decay": 0}
    schedule = {"steps": 2, "decay": "constant"}
    config = TrainConfig(task="rivals", batch_size=4, accumulate=2, optimizer=plain, schedule=schedule)
    cpu = torch.device("cpu")
    state = fit(Rivals(config, RunContext(0, cpu, OutputDirectory(tmp_path))), make_accelerator(cpu, "fp32"))
    metrics = [validation["figures"]["all"] for validation in state.validations]
    assert metrics == [{"weight": 0.5, "rival": 1.0}, {"weight": 0.75, "rival": 2.0}]


def keys_of(order, steps, process):
    return [order[number] for number in order.passes(steps, process)]


@settings(derandomize=True, deadline=None, max_examples=50)
@given(*(st.integers(1, most) for most in (9, 3, 3, 3)), st.integers(0, 5))
def test_every_example_comes_once_an_epoch_however_steps_are_divided(examples, size, passes, processes, seed):
    order = BatchOrder(examples, size * passes * processes, passes, processes, seed)
    seen = [key for process in range(processes) for keys in keys_of(order, range(examples), process) for key in keys]
    assert collections.Counter(seen) == {(i, epoch): 1 for i in range(examples) for epoch in range(order.batch_size)}
    assert keys_of(order, range(2, 4), 0) == keys_of(order, range(4), 0)[2 * passes :]


def test_epochs_and_seeds_have_their_own_orders():
    orders = [
        [index for index, _ in keys] for seed in (0, 1) for keys in keys_of(BatchOrder(20, 20, 1, 1, seed), range(2), 0)
    ]
    assert len(set(map(tuple, orders))) == 4


@pytest.mark.parametrize(
    ("decay", "step", "multiplier"),
    [
        ("constant", 0, 0.1),
        ("constant", 9, 1),
        ("linear", 90, 0.25),
        ("late-linear", 60, 1),
        ("late-linear", 90, 0.5),
        ("cosine", 60, 0.505),
        ("step", 79, 1),
        ("step", 80, 0.1),
        ("step", 110, 0.01),
    ],
)
def test_learning_rate(decay, step, multiplier):
    assert lr_multiplier(ScheduleConfig(warmup_steps=9, decay=decay), step, 120) == pytest.approx(multiplier)
