"""Rendering a dataset's images again from their records and the source."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from advsynth.depth import DepthSettings
from advsynth.errors import InputError
from advsynth.files import file_hash
from advsynth.progress import OnProgress, quiet
from advsynth.recipes import Draw, RecipeLike, load_recipe
from advsynth.synthesis.job import Job, Options
from advsynth.synthesis.plan import ImageTask, Output, plan_run, records_read
from advsynth.synthesis.verification import condition_files, read_records, read_run
from advsynth.synthesis.worker import InputLog, TaskRenderer
from advsynth.weather import effect_from_record


class Replay(NamedTuple):
    """An image rendered again: the bytes of its file, if it could be made, and how it differs from its record."""

    file_name: str
    data: bytes | None
    fault: str | None


def rerender(
    out: str | os.PathLike[str],
    src: str | os.PathLike[str],
    file_names: Sequence[str] = (),
    *,
    limit: int | None = None,
    depth: str | Path | None = None,
    recipe: RecipeLike | None = None,
    on_progress: OnProgress = quiet,
) -> Iterator[Replay]:
    """Render images of the dataset in `out` again, with the effects and seeds that they record. Writes nothing there.

    Args:
        file_names: As the COCO files give them; by default every image.
        limit: Only this many, spread over the dataset.
        depth: Where the depth maps or the model are, since the records name a folder without its path.
        recipe: For the same reason, the dataset's own recipe with the paths of its stylisers' files, or
            with your own effects.
    """
    out = Path(out)
    run = read_run(out)
    written = _images(out, run)
    images = _chosen(out, written, file_names, limit)
    splits = {image["advsynth"]["source"]: name.partition("/")[0] for name, image in written.items()}
    settings = _depth(run, Path(src), depth)
    plan = plan_run(src, load_recipe(recipe or out / "recipe.yaml"), _options(run), settings, known_splits=splits)
    job, renderer = plan.job, TaskRenderer(plan.job)
    tasks = {task.record.source: task for task in plan.tasks}
    used = [tasks[source] for source in {image["advsynth"]["source"] for image in images} & tasks.keys()]
    job.provider.prepare(records_read(used), on_progress)
    for done, image in enumerate(images, 1):
        yield _replay(image, tasks.get(image["advsynth"]["source"]), renderer, job, run)
        on_progress("rendering again", done, len(images))


def _images(out: Path, run: dict[str, Any]) -> dict[str, dict[str, Any]]:
    for name in ("recipe.yaml", *condition_files(run)):
        if file_hash(out / name) != run["files"][name]:
            raise InputError(f"{out / name} is missing or changed, so the records cannot be trusted")
    return {image["file_name"]: image for image, _ in read_records(out, condition_files(run))}


def _chosen(out: Path, images: dict[str, Any], file_names: Sequence[str], limit: int | None) -> list[dict[str, Any]]:
    wanted = []
    for name in file_names:
        # A path that the shell completed will do as well.
        path, folder = Path(name).resolve(), (out / "images").resolve()
        known_as = path.relative_to(folder).as_posix() if path.is_relative_to(folder) else name.removeprefix("images/")
        if known_as not in images:
            raise InputError(f"the dataset has no image {name}; name one like {next(iter(images))}")
        wanted.append(images[known_as])
    chosen = wanted or list(images.values())
    return chosen[:: max(1, len(chosen) // limit)][:limit] if limit else chosen


def _options(run: dict[str, Any]) -> Options:
    same = {name: run[name] for name in ("seed", "image_format", "invisible", "orientation")}
    return Options(**same, format=run["formats"][-1], backend=run["backend"].partition("-")[0])


def _depth(run: dict[str, Any], src: Path, given: str | Path | None) -> DepthSettings:
    settings = dict(run["depth"]["settings"])
    if given is not None:
        settings["source"] = given
    elif run["depth"]["source"] == "files" and (src / settings["source"]).is_dir():
        settings["source"] = src / settings["source"]
    stylized_on = next((each["device"] for each in run["stylizers"].values()), "auto")
    return DepthSettings(**settings, device=run["backend"].partition("-")[2] or stylized_on)


def _replay(
    image: dict[str, Any], task: ImageTask | None, renderer: TaskRenderer, job: Job, run: dict[str, Any]
) -> Replay:
    name, added = image["file_name"], image["advsynth"]
    if task is None:
        return Replay(name, None, f"the source has no {added['source']}")
    if file_hash(task.record.path) != added["source_sha256"]:
        return Replay(name, None, f"{added['source']} is not the image that it was made from")
    effects = tuple(effect_from_record(each, job.recipe.custom_effects) for each in added["effects"])
    recorded = Draw(added["condition"], effects, added["seed"])
    output = Output(added.get("copy", ""), added["condition"], added["variant"], "")
    try:
        (made,) = renderer.encoded(replace(task, outputs=(output,)), InputLog(), recorded)
    except InputError as error:
        return Replay(name, None, str(error))
    data = next(iter(made.files.values()))
    if made.records[0]["advsynth"]["sha256"] == added["sha256"]:
        return Replay(name, data, None)
    if made.records[0]["advsynth"].get("stylizer") != added.get("stylizer"):
        return Replay(name, data, "its style or its styliser's weights are not those that it was made with")
    changed = sorted(name for name, now in job.versions().items() if run["versions"].get(name, now) != now)
    cause = f"not the same version of {', '.join(changed)}" if changed else "its depth or its labels may have changed"
    return Replay(name, data, f"renders differently now ({cause})")
