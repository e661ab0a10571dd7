"""Training a CycleGAN between clear and adverse images."""

import hashlib
import statistics
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from advsynth.datasets import ImageRecord, read_dataset
from advsynth.datasets.selection import find_split, select_split
from advsynth.errors import InputError
from advsynth.evaluation.inference import readable
from advsynth.files import file_hash
from advsynth.models.checkpoint import save_model
from advsynth.models.cyclegan import Discriminator, Generator
from advsynth.pipeline import load_sample
from advsynth.reports.drawing import encoded
from advsynth.reports.sheet import Tile, contact_sheet
from advsynth.stylize.arrays import Pixels, scaled
from advsynth.stylize.structure import check_structure
from advsynth.stylize.translation import translate
from advsynth.training.task import OVERALL, Losses, MetricsByGroup, ParameterGroups, RunContext, Task
from advsynth.training.tasks.configs import CycleGanConfig, CycleGanDataConfig

REVERSE_FILE = "to-clear.safetensors"

# Each process keeps this much of the resized images, since decoding one takes longer than a GPU's step.
_KEPT_BYTES = 400_000_000
_VALIDATION_IMAGES = 8
_SHEET_ROWS = 4
# An object that is smaller at the training scale has too few pixels to tell its edges from chance.
_SMALLEST_PX = 8
_TILE_WIDTH = 280


class UnpairedExamples:
    """An epoch goes once through the larger domain, and draws each partner from the smaller."""

    def __init__(self, domains: dict[str, Sequence[ImageRecord]], config: CycleGanDataConfig, seed: int) -> None:
        self.domains, self._config, self._seed = domains, config, seed
        self._kept: dict[Path, Pixels] = {}
        self._kept_bytes = 0

    def __len__(self) -> int:
        return max(map(len, self.domains.values()))

    def fingerprint(self) -> str:
        """Changes with either domain's names or bytes."""
        digest = hashlib.sha256()
        for weather, records in self.domains.items():
            for record in records:
                digest.update(ascii((weather, record.source)).encode() + bytes.fromhex(file_hash(record.path) or ""))
        return digest.hexdigest()

    def load(self, index: int, epoch: int) -> dict[str, Pixels]:
        """A square of each weather."""
        rng, crop, squares = np.random.default_rng([self._seed, epoch, index]), self._config.crop, {}
        for weather, records in self.domains.items():
            count = len(records)
            image = self.resized(records[index if count == len(self) else int(rng.integers(count))])
            top, left = (rng.integers(length - crop + 1) for length in image.shape[:2])
            square = image[top : top + crop, left : left + crop]
            squares[weather] = square[:, ::-1] if rng.random() < self._config.flip else square
        return squares

    def collate(self, examples: Sequence[dict[str, Pixels]]) -> dict[str, Any]:
        """By weather, B x H x W x 3 of uint8."""
        return {weather: torch.from_numpy(np.stack([each[weather] for each in examples])) for weather in self.domains}

    def resized(self, record: ImageRecord) -> Pixels:
        """The whole image at the scale that is learned from."""
        if (image := self._kept.get(record.path)) is None:
            pixels = load_sample(record, None).pixels
            image = scaled(pixels, self._config.size / min(pixels.shape[:2]))
            if self._kept_bytes < _KEPT_BYTES:
                self._kept[record.path] = image
                self._kept_bytes += image.nbytes
        return image


class ImagePool(nn.Module):
    """A history of generated images, which keeps a discriminator from forgetting. It is saved with the run.

    Once full, it gives an earlier image in place of a new one half of the time.
    """

    images: Tensor
    filled: Tensor

    def __init__(self, size: int, side: int) -> None:
        super().__init__()
        self.register_buffer("images", torch.zeros(size, 3, side, side, dtype=torch.float16))
        self.register_buffer("filled", torch.tensor(0))

    def forward(self, new: Tensor) -> Tensor:
        """As many images as `new` has, without gradients. Nothing is read back from the device."""
        size, shown = len(self.images), []
        if not size:
            return new.detach()
        for image in new.detach().split(1):
            full = self.filled >= size
            swap = full & (torch.rand((), device=new.device) < 0.5)
            place = torch.where(full, torch.randint(size, (1,), device=new.device), self.filled)
            earlier = self.images.index_select(0, place)
            self.images.index_copy_(0, place, torch.where(swap | ~full, image.half(), earlier))
            self.filled += ~full
            shown.append(torch.where(swap, earlier, image))
        return torch.cat(shown)


class CycleGanTask(Task):
    """Two generators and two discriminators. `model` is the generator from clear to adverse."""

    config: CycleGanConfig
    model: Generator
    examples: UnpairedExamples
    sheets: Tensor
    headline = "cycle_psnr"

    def __init__(self, config: CycleGanConfig, context: RunContext) -> None:
        super().__init__(config, context)
        clear, adverse = self._domain(config.data.source, "--data"), self._domain(config.data.adverse, "--adverse")
        if both := {each.path for each in clear} & {each.path for each in adverse}:
            raise InputError(f"{min(both)} is in both --data and --adverse; give two separate folders")
        self.examples = UnpairedExamples({"clear": clear, "adverse": adverse}, config.data, context.seed)
        self.fingerprint = self.examples.fingerprint()
        self.about = {"clear_images": len(clear), "adverse_images": len(adverse)}
        self.about["val_digest"] = f"{self.fingerprint[:24]}-{config.data.size}"
        sizes = config.model
        self.model, self.to_clear = (Generator(sizes.width, sizes.blocks) for _ in range(2))
        # The discriminators. Stored states hold them under these names.
        self.judge_adverse, self.judge_clear = (
            Discriminator(sizes.discriminator_width, sizes.discriminator_layers) for _ in range(2)
        )
        self.adverse_pool, self.clear_pool = (ImagePool(config.loss.pool, config.data.crop) for _ in range(2))
        self.register_buffer("sheets", torch.tensor(0))

    def describe(self) -> str:
        millions = sum(parameter.numel() for parameter in self.model.parameters()) / 1e6
        return (
            f"training a CycleGAN with generators of {millions:.2f} M parameters "
            f"on {self.about['clear_images']:,} clear and {self.about['adverse_images']:,} adverse images"
        )

    def learners(self) -> ParameterGroups:
        return {
            "generators": [(self.model.parameters(), 1.0), (self.to_clear.parameters(), 1.0)],
            "discriminators": [(self.judge_adverse.parameters(), 1.0), (self.judge_clear.parameters(), 1.0)],
        }

    def losses(self, batch: dict[str, Any], done: float) -> Losses:
        """Least-squares adversarial, cycle and identity losses; then the discriminators', at half weight."""
        to_adverse, to_clear, weights = self.model, self.to_clear, self.config.loss
        clear, adverse = (batch[weather].permute(0, 3, 1, 2) / 255 for weather in ("clear", "adverse"))
        made_adverse, made_clear = to_adverse(clear), to_clear(adverse)
        losses = {
            "adversarial": _lsgan_loss(self.judge_adverse(made_adverse), 1)
            + _lsgan_loss(self.judge_clear(made_clear), 1),
            "cycle": weights.cycle * (_l1(to_clear(made_adverse), clear) + _l1(to_adverse(made_clear), adverse)),
        }
        if weights.identity:
            changes = _l1(to_adverse(adverse), adverse) + _l1(to_clear(clear), clear)
            losses["identity"] = weights.cycle * weights.identity * changes
        yield "generators", losses

        losses = {
            "judge_adverse": _discriminator_loss(self.judge_adverse, adverse, self.adverse_pool(made_adverse)),
            "judge_clear": _discriminator_loss(self.judge_clear, clear, self.clear_pool(made_clear)),
        }
        yield "discriminators", losses

    def validate(self) -> MetricsByGroup:
        """Draw a sample sheet, and measure a few of the training images. No metric says that they look real."""
        psnr, intact, rows = [], [], []
        for record, clear in self._validation_images("clear"):
            adverse = translate(self.model, clear)
            back = translate(self.to_clear, adverse)
            psnr.append(min(cv2.PSNR(clear, back), 100.0))
            boxes = record.boxes * (len(clear) / record.height)
            boxes = boxes[boxes[:, 2:].max(axis=1) >= _SMALLEST_PX]
            intact += [each.intact for each in check_structure(clear, adverse, boxes)]
            rows.append(_tiles({"clear": clear, "made adverse": adverse, "and back": back}))
        for row, (_, adverse) in zip(rows[:_SHEET_ROWS], self._validation_images("adverse"), strict=False):
            clear = translate(self.to_clear, adverse)
            row += _tiles({"adverse": adverse, "made clear": clear, "and back": translate(self.model, clear)})
        self.sheets += 1
        sheet = encoded(contact_sheet(rows[:_SHEET_ROWS], _TILE_WIDTH), ".jpg")
        out, name = self.context.out, self.context.name
        out.write(name(f"samples/{int(self.sheets):03}.jpg"), sheet)
        with out.writing(name(REVERSE_FILE)) as path:
            save_model(self.to_clear, path)
        metrics = {"cycle_psnr": statistics.fmean(psnr)}
        return {OVERALL: metrics | ({"objects_intact": statistics.fmean(intact)} if intact else {})}

    def _domain(self, path: Path | None, flag: str) -> Sequence[ImageRecord]:
        """The training images of one weather. A generator remembers what it learned from, so no others are used."""
        if path is None:
            raise InputError(f"CycleGAN learns from two folders, --data CLEAR and --adverse WEATHER; {flag} is missing")
        dataset = read_dataset(path)
        if not find_split(dataset, "train"):
            raise InputError(f"{path} holds only validation or test images; give {flag} some to train on")
        train = select_split(dataset, "train")
        if held := len(dataset.images) - len(train.images):
            self.context.on_message(f"note: {held:,} image(s) of {path.name} are outside its train split, and not used")
        for lost in train.skipped():
            self.skipped.append(": ".join(lost.values()))
            self.context.on_message(f"left out: {self.skipped[-1]}")
        return train.images

    def _validation_images(self, weather: str) -> Iterator[tuple[ImageRecord, Pixels]]:
        """The same few images every time, spread over the folder."""
        records = self.examples.domains[weather]
        spread = [*records[:: max(1, len(records) // _VALIDATION_IMAGES)], *records]
        usable = readable(spread, self.examples.resized, lambda *_: None)  # Training reports the others.
        return islice(usable, min(_VALIDATION_IMAGES, len(records)))


def _l1(made: Tensor, real: Tensor) -> Tensor:
    """On the paper's scale, where pixels run from -1 to 1."""
    return 2 * (made - real).abs().mean()


def _lsgan_loss(scores: Tensor, target: float) -> Tensor:
    return (scores - target).square().mean()


def _discriminator_loss(discriminator: Discriminator, real: Tensor, made: Tensor) -> Tensor:
    on_real, on_made = discriminator(torch.cat([real, made])).chunk(2)
    return (_lsgan_loss(on_real, 1) + _lsgan_loss(on_made, 0)) / 2


def _tiles(images: dict[str, Pixels]) -> list[Tile | None]:
    return [Tile(Image.fromarray(pixels), title) for title, pixels in images.items()]
