"""Training a CycleGAN."""

import statistics
from collections.abc import Iterator
from typing import Any

import cv2
import torch
from PIL import Image
from torch import Tensor, nn

from advsynth.datasets import ImageRecord
from advsynth.errors import InputError
from advsynth.files import write_whole
from advsynth.models.checkpoint import save_model
from advsynth.models.cyclegan import Discriminator, Generator
from advsynth.reports.drawing import encoded
from advsynth.reports.sheet import Tile, contact_sheet
from advsynth.stylize.arrays import Pixels
from advsynth.stylize.structure import check_structure
from advsynth.stylize.translation import translate
from advsynth.training.cyclegan.config import CycleGanConfig
from advsynth.training.cyclegan.examples import UnpairedExamples, read_side
from advsynth.training.task import OVERALL, MetricsByGroup, RunContext, Task

REVERSE_FILE = "to-clear.safetensors"

_WATCHED = 8
_ON_A_SHEET = 4
# An object that is smaller at the training scale has too few pixels to tell its edges from chance.
_SMALLEST_PX = 8
_TILE_WIDTH = 280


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

    model: Generator
    examples: UnpairedExamples
    sheets: Tensor
    headline = "cycle_psnr"

    def __init__(self, config: CycleGanConfig, context: RunContext) -> None:
        super().__init__()
        self.config, self.context = config, context
        clear = read_side(config.data.source, "--data", context.on_message)
        adverse = read_side(config.data.adverse, "--adverse", context.on_message)
        if shared := {each.path for each in clear.records} & {each.path for each in adverse.records}:
            raise InputError(f"{min(shared)} is in both --data and --adverse; give two separate folders")
        self.examples = UnpairedExamples(clear, adverse, config.data, context.seed)
        self.fingerprint = self.examples.fingerprint()
        self.skipped = clear.skipped + adverse.skipped
        self.about = {"clear_images": len(clear.records), "adverse_images": len(adverse.records)}
        self.about["val_digest"] = f"{self.fingerprint[:24]}-{config.data.size}"
        sizes = config.model
        self.model, self.to_clear = (Generator(sizes.width, sizes.blocks) for _ in range(2))
        self.judge_adverse, self.judge_clear = (
            Discriminator(sizes.discriminator_width, sizes.discriminator_layers) for _ in range(2)
        )
        self.adverse_pool, self.clear_pool = (ImagePool(config.loss.pool, config.data.crop) for _ in range(2))
        self.register_buffer("sheets", torch.tensor(0))

    def describe(self) -> str:
        """The generator's size and the image counts."""
        millions = sum(parameter.numel() for parameter in self.model.parameters()) / 1e6
        return (
            f"training a CycleGAN with generators of {millions:.2f} M parameters "
            f"on {self.about['clear_images']:,} clear and {self.about['adverse_images']:,} adverse images"
        )

    def learners(self) -> dict[str, list[tuple[Iterator[nn.Parameter], float]]]:
        """One optimiser for the generators and one for the discriminators."""
        return {
            "generators": [(self.model.parameters(), 1.0), (self.to_clear.parameters(), 1.0)],
            "discriminators": [(self.judge_adverse.parameters(), 1.0), (self.judge_clear.parameters(), 1.0)],
        }

    def losses(self, batch: dict[str, Any], done: float) -> Iterator[tuple[str, dict[str, Tensor]]]:
        """Least-squares adversarial, cycle and identity losses; then the discriminators', at half weight."""
        to_adverse, to_clear, weights = self.model, self.to_clear, self.config.loss
        clear, adverse = (batch[weather].permute(0, 3, 1, 2) / 255 for weather in ("clear", "adverse"))
        made_adverse, made_clear = to_adverse(clear), to_clear(adverse)
        losses = {
            "adversarial": _off(self.judge_adverse(made_adverse), 1) + _off(self.judge_clear(made_clear), 1),
            "cycle": weights.cycle * (_l1(to_clear(made_adverse), clear) + _l1(to_adverse(made_clear), adverse)),
        }
        if weights.identity:
            changes = _l1(to_adverse(adverse), adverse) + _l1(to_clear(clear), clear)
            losses["identity"] = weights.cycle * weights.identity * changes
        yield "generators", losses

        judged = {
            "judge_adverse": _judging(self.judge_adverse, adverse, self.adverse_pool(made_adverse)),
            "judge_clear": _judging(self.judge_clear, clear, self.clear_pool(made_clear)),
        }
        yield "discriminators", judged

    def validate(self) -> MetricsByGroup:
        """Draw a sample sheet, and measure a few of the training images. No metric says that they look real."""
        psnr, intact, rows = [], [], []
        for record, clear in self._watched("clear"):
            adverse = translate(self.model, clear)
            back = translate(self.to_clear, adverse)
            psnr.append(min(cv2.PSNR(clear, back), 100.0))
            boxes = record.boxes * (len(clear) / record.height)
            boxes = boxes[boxes[:, 2:].max(axis=1) >= _SMALLEST_PX]
            intact += [each.intact for each in check_structure(clear, adverse, boxes)]
            rows.append(_tiles({"clear": clear, "made adverse": adverse, "and back": back}))
        for row, (_, adverse) in zip(rows[:_ON_A_SHEET], self._watched("adverse"), strict=False):
            clear = translate(self.to_clear, adverse)
            row += _tiles({"adverse": adverse, "made clear": clear, "and back": translate(self.model, clear)})
        self.sheets += 1
        sheet = encoded(contact_sheet(rows[:_ON_A_SHEET], _TILE_WIDTH), ".jpg")
        write_whole(self.context.folder / "samples" / f"{int(self.sheets):03}.jpg", sheet)
        save_model(self.to_clear, self.context.folder / REVERSE_FILE)
        metrics = {"cycle_psnr": statistics.fmean(psnr)}
        return {OVERALL: metrics | ({"objects_intact": statistics.fmean(intact)} if intact else {})}

    def _watched(self, weather: str) -> Iterator[tuple[ImageRecord, Pixels]]:
        """The same few images every time, spread over the folder."""
        records, count = self.examples.sides[weather].records, 0
        for record in records[:: max(1, len(records) // _WATCHED)] + records:
            try:
                yield record, self.examples.resized(record)
            except InputError:
                continue  # Training reports it.
            if (count := count + 1) == min(_WATCHED, len(records)):
                return


def _l1(made: Tensor, real: Tensor) -> Tensor:
    """On the paper's scale, where pixels run from -1 to 1."""
    return 2 * (made - real).abs().mean()


def _off(scores: Tensor, wanted: float) -> Tensor:
    return (scores - wanted).square().mean()


def _judging(judge: Discriminator, real: Tensor, made: Tensor) -> Tensor:
    on_real, on_made = judge(torch.cat([real, made])).chunk(2)
    return (_off(on_real, 1) + _off(on_made, 0)) / 2


def _tiles(pictures: dict[str, Pixels]) -> list[Tile | None]:
    return [Tile(Image.fromarray(pixels), title) for title, pixels in pictures.items()]
