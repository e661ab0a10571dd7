"""One photograph's images, labels and records, in memory. Runs, forecasts and checks all go through here."""

import hashlib
import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from advsynth.datasets import ImageRecord, encode_image, read_photo
from advsynth.datasets.coco import annotation_to_coco, image_to_coco
from advsynth.datasets.splits import origin_of
from advsynth.datasets.yolo import label_text
from advsynth.errors import InputError
from advsynth.files import file_hash
from advsynth.pipeline.sample import Partners, Sample, Weathered, weather_sample
from advsynth.pipeline.stages import Stages
from advsynth.recipes import Draw, draw, sample_seed
from advsynth.rendering import VISIBLE_CONTRAST
from advsynth.stylize.step import Painter
from advsynth.synthesis.job import Job
from advsynth.synthesis.journal import Row
from advsynth.synthesis.layers import layer_files, layer_paths, layer_record
from advsynth.synthesis.plan import Output, Task
from advsynth.synthesis.stamps import stamp

# Peak memory for each pixel of a photograph, with room to spare.
_RENDERING_BYTES = 30
_LAYERS_BYTES = 40
_STEPS_BYTES = 60


class Made(NamedTuple):
    """One image of the output: its COCO records, and its files and their hashes by path in the output folder."""

    row: Row
    files: dict[str, bytes]
    hashes: dict[str, str]


@dataclass(slots=True)
class Inputs:
    """The files that a task read: by photograph, the hashes of its `input_files`; and their stamps."""

    hashes: dict[str, list[str]] = field(default_factory=dict)
    stamps: list[str] = field(default_factory=list)


def input_files(job: Job, record: ImageRecord) -> list[Path]:
    """The photograph and, if the user gave one, its depth map."""
    return [record.path, *filter(None, [job.provider.map_file(record)])]


def image_name(job: Job, task: Task, output: Output) -> str:
    """The output's `file_name`, which is relative to ``images``."""
    return f"{task.stem(output)}.{job.options.image_format}"


def output_files(job: Job, task: Task) -> Iterator[str]:
    """Every file that the task writes."""
    for output in task.outputs:
        yield f"images/{image_name(job, task, output)}"
        if job.yolo:
            yield _label_file(task.stem(output))
        if job.layers:
            yield from layer_paths(task.stem(output)).values()


def needs_bytes(job: Job, task: Task) -> int:
    """About the most memory that the task takes at once."""
    each = _RENDERING_BYTES + _LAYERS_BYTES * job.layers + _STEPS_BYTES * job.has_steps
    largest = max(record.width * record.height for record in (task.record, *task.partners))
    return each * largest + job.stylizers.needs_bytes(task.record.width, task.record.height)


class Maker:
    """Makes what a task asks for."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._stages = Stages(job.recipe, job.categories)
        self._painter = Painter(job.stylizers)

    def make(self, task: Task, inputs: Inputs, recorded: Draw | None = None) -> Iterator[Made]:
        """Yield each of the task's images, and note in `inputs` what was read. `recorded` replaces the draws."""
        job, source = self._job, task.record.source
        photograph = self._load(task.record, inputs)
        for copy, outputs in itertools.groupby(task.outputs, key=lambda output: output.copy):
            start, identity = photograph, f"{source}\0{copy}" if copy else source
            if copy:
                seed = sample_seed(job.options.seed, identity, "", 0)
                start = self._stages.copies[copy](photograph, seed, self._partners(task, photograph, inputs))
            for output in outputs:
                seed = sample_seed(job.options.seed, identity, output.condition, output.variant)
                drawn = recorded or draw(job.recipe, seed, output.condition)
                yield self._one(task, output, start, drawn, self._partners(task, photograph, inputs), inputs)

    def _load(self, record: ImageRecord, inputs: Inputs) -> Sample:
        paths = input_files(self._job, record)
        # Taken first, so that a file which changes while it is read is not trusted later.
        statuses = [path.stat() for path in paths]
        photo = read_photo(record)
        hashes = [photo.sha256, *(file_hash(path) or "" for path in paths[1:])]
        depth, camera = self._job.provider.get(record, photo)
        inputs.hashes[record.source] = hashes
        inputs.stamps += map(stamp, statuses, hashes)
        return Sample(photo.pixels, depth, camera, record.annotations, record.source)

    def _partners(self, task: Task, own: Sample, inputs: Inputs) -> Partners:
        """Loads the task's partners in a random order, each once. When they run out, the photograph stands in."""
        unused = list(task.partners)

        def partner(rng: np.random.Generator) -> Sample:
            while unused:
                try:
                    return self._load(unused.pop(rng.integers(len(unused))), inputs)
                except InputError:
                    continue  # Its own task reports it.
            return own

        return partner

    def _one(self, task: Task, output: Output, start: Sample, drawn: Draw, partners: Partners, inputs: Inputs) -> Made:
        job, stem, name = self._job, task.stem(output), image_name(self._job, task, output)
        before, after = self._stages.before[output.condition], self._stages.after[output.condition]
        stylize, stylizer = self._painter.for_sample(output.condition, task.split, drawn.seed)
        done = weather_sample(
            start,
            drawn,
            before=before,
            after=after,
            blend=job.recipe.blend,
            partners=partners,
            stylize=stylize,
            device=job.device,
        )
        annotations, dropped = _annotations(done, job.options.invisible)
        image = _image(task.record, name, output, drawn, done.sample)
        files = {f"images/{name}": encode_image(done.sample.pixels, job.options.image_format)}
        if job.yolo:
            files[_label_file(stem)] = label_text(image, annotations, job.yolo).encode()
        if job.layers:
            files.update(layer_files(stem, done.rendered, done.clear.depth, job.recipe.blend))
        hashes = {path: hashlib.sha256(data).hexdigest() for path, data in files.items()}
        optional = {
            "stylizer": stylizer,
            "layers": job.layers and layer_record(stem, done.rendered, job.recipe.blend),
            "files": dict(itertools.islice(hashes.items(), 1, None)),
            "dropped": dropped,
        }
        image["advsynth"] |= {"source_sha256": inputs.hashes[task.record.source][0], "sha256": hashes[f"images/{name}"]}
        image["advsynth"] |= {key: value for key, value in optional.items() if value}
        return Made((image, annotations), files, hashes)


def _label_file(stem: str) -> str:
    return f"labels/{stem}.txt"


def _image(record: ImageRecord, name: str, output: Output, drawn: Draw, sample: Sample) -> dict[str, Any]:
    camera = sample.camera.to_record()
    optional = {
        "origin": origin_of(record),
        "copy": output.copy,
        "transforms": sample.applied,
        "partners": sample.partners,
    }
    additions = {
        "condition": output.condition,
        "variant": output.variant,
        **{key: value for key, value in optional.items() if value},
        "effects": [effect.to_record() for effect in drawn.effects],
        "seed": drawn.seed,
        "camera": camera,
        "depth": sample.depth.to_record(),
    }
    if sample.applied:
        # A camera that the source states is read again when this output is a source, so it follows the pixels.
        stated = {"camera": camera} if isinstance(record.extra.get("camera"), dict) else {}
        record = replace(record, width=sample.size[0], height=sample.size[1], extra=record.extra | stated)
    return image_to_coco(record, 0, name, additions)


def _annotations(done: Weathered, policy: str) -> tuple[list[dict[str, Any]], list[dict[str, Any]]]:
    """The COCO annotations that stay, and those that are dropped as invisible."""
    kept: list[dict[str, Any]] = []
    dropped: list[dict[str, Any]] = []
    for annotation, state in zip(done.sample.annotations, done.states, strict=True):
        # In a mosaic, a label's `source_id` means nothing without the photograph that it came from.
        source = {"source": annotation.extra.get("advsynth", {}).get("source", done.sample.source)}
        measures = _compounded(state.to_record(), annotation.extra.get("advsynth", {}))
        coco = annotation_to_coco(annotation, 0, 0, (source if done.sample.partners else {}) | measures)
        if not measures["visible"] and policy == "ignore":
            # pycocotools overwrites `ignore` with `iscrowd`, and other readers heed only `ignore`.
            coco["advsynth"].setdefault("source_iscrowd", int(bool(coco["iscrowd"])))
            coco |= {"iscrowd": 1, "ignore": 1}
        (dropped if not measures["visible"] and policy == "drop" else kept).append(coco)
    return kept, dropped


def _compounded(now: dict[str, Any], earlier: dict[str, Any]) -> dict[str, Any]:
    """Where the source is itself an output, an object keeps only a share of what the earlier weather left."""
    if not earlier.keys() >= {"transmission", "contrast", "occlusion", "visible"}:
        return now
    both = now | {name: round(now[name] * earlier[name], 4) for name in ("transmission", "contrast")}
    both["occlusion"] = round(1 - (1 - now["occlusion"]) * (1 - earlier["occlusion"]), 4)
    both["visible"] = now["visible"] and earlier["visible"] and both["contrast"] >= VISIBLE_CONTRAST
    return both | ({"source_iscrowd": earlier["source_iscrowd"]} if "source_iscrowd" in earlier else {})
