"""The card's front matter and the indexes that tell the Hugging Face loader where each split and condition is."""

import glob
import json
import re
from collections.abc import Iterable, Sequence
from typing import Any

from advsynth.reports.metadata import METADATA_FILE, DatasetStats, FolderStats
from advsynth.reports.publication import Publication, is_url
from advsynth.runs import OutputDirectory

_TYPED_OBJECT = {"id": 0, "bbox": [0.0], "category_id": 0, "category": "", "iscrowd": False}
_TYPED_STATE = {"transmission": 0.0, "contrast": 0.0, "occlusion": 0.0, "visible": False}
_LICENCE_ID = re.compile(
    r"mit|apache-2\.0|bsd-[23]-clause|a?gpl-3\.0|cc0-1\.0|cc-by(-nc)?(-sa|-nd)?-4\.0|cc-by(-nc)?(-sa)?-3\.0"
    r"|odbl|odc-by|pddl|cdla-permissive-[12]\.0|cdla-sharing-1\.0"
)
_SIZES = ((10**3, "n<1K"), (10**4, "1K<n<10K"), (10**5, "10K<n<100K"), (10**6, "100K<n<1M"), (10**7, "1M<n<10M"))


def _hub_names(names: Iterable[str], *, reserved: str, allowed: str) -> dict[str, str]:
    """For each name, a distinct one made of `allowed` characters that is not `reserved`. Good names stay."""
    cleaned = {name: re.sub(f"[^{allowed}]", "_", name) for name in names}
    taken = {reserved} | {name.lower() for name, clean in cleaned.items() if name == clean}
    for name, clean in cleaned.items():
        if name != clean or name.lower() == reserved:
            while cleaned[name].lower() in taken:
                cleaned[name] += "_"
            taken.add(cleaned[name].lower())
    return cleaned


def split_names(stats: DatasetStats) -> dict[str, str]:
    """The name that the loader knows each split by."""
    return _hub_names(stats.splits, reserved="all", allowed=r"\w")


def config_names(stats: DatasetStats) -> dict[str, str]:
    """The name of each condition's config."""
    return _hub_names(stats.conditions, reserved="default", allowed=r"\w.-")


def front_matter(
    stats: DatasetStats, title: str, publication: Publication, licences: Sequence[tuple[str, str]]
) -> dict[str, Any]:
    """The YAML header: a default config of every condition, and a config for each."""
    configs = [_config("default", list(stats.conditions), stats) | {"default": True}]
    configs += [_config(config, [condition], stats) for condition, config in config_names(stats).items()]
    stated = {
        "homepage": publication.url,
        "creators": [*publication.creators, *publication.organizations],
        "date_published": publication.date_published,
    }
    return {
        "pretty_name": title,
        **_licence_keys(licences),
        **{name: value for name, value in stated.items() if value},
        "task_categories": ["object-detection" if stats.objects else "image-to-image"],
        "size_categories": [next((label for limit, label in _SIZES if stats.images < limit), "10M<n<100M")],
        "tags": ["advsynth", "synthetic", "adverse-weather", "image"],
        "configs": configs,
    }


def write_typed_indexes(out: OutputDirectory, stats: DatasetStats) -> None:
    """Give the loader its own index of each split whose column types it could not infer.

    Empty lists have no type, and the loader refuses a dataset whose splits seem to differ, as an unlabelled test
    split does from a labelled training one. The index repeats the split's rows after one that only shows the
    types. That row is in no condition, so the configs filter it out.
    """
    untyped = _untyped_splits(stats)
    for split in stats.splits:
        index = f"images/{split}/{METADATA_FILE}"
        if split not in untyped:
            out.remove(index)
            continue
        with out.writing(index) as scratch, scratch.open("w", encoding="utf-8", newline="\n") as file:
            for folder in (folder for folder in stats.folders if folder.split == split):
                with (out.path / folder.path / METADATA_FILE).open("rb") as lines:
                    for row in (json.loads(line) for line in lines if line.strip()):
                        if not file.tell():
                            objects = {name: [value] for name, value in (_TYPED_OBJECT | _TYPED_STATE).items()}
                            file.write(json.dumps(row | {"file_name": "", "condition": "", "objects": objects}) + "\n")
                        file.write(json.dumps(row | {"file_name": f"{folder.condition}/{row['file_name']}"}) + "\n")


def _untyped_splits(stats: DatasetStats) -> set[str]:
    return {folder.split for folder in stats.folders if stats.objects and not folder.typed}


def _config(name: str, conditions: list[str], stats: DatasetStats) -> dict[str, Any]:
    untyped = _untyped_splits(stats)
    data_files = []
    for split, known_as in split_names(stats).items():
        folders = [folder for folder in stats.folders if folder.split == split and folder.condition in conditions]
        if folders:
            data_files.append({"split": known_as, "path": _patterns(folders, split in untyped)})
    filters = {"filters": [["condition", "in", conditions]]} if untyped else {}
    return {"config_name": name, "data_files": data_files, **filters}


def _patterns(folders: Sequence[FolderStats], indexed: bool) -> list[str]:
    split = f"images/{glob.escape(folders[0].split)}"
    where = f"{split}/{glob.escape(folders[0].condition) if len(folders) == 1 else '*'}"
    suffixes = sorted({suffix for folder in folders for suffix in folder.suffixes})
    return [*(f"{where}/**/*.{suffix}" for suffix in suffixes), f"{split if indexed else where}/{METADATA_FILE}"]


def _licence_keys(licences: Sequence[tuple[str, str]]) -> dict[str, str]:
    """The hub's id only where there is one licence, and it has that very name. Any other is named and linked."""
    urls = {name.strip().lower().replace(" ", "-"): url for name, url in licences}
    if len(urls) != 1:
        return {"license": "other" if urls else "unknown"}
    ((name, url),) = urls.items()
    if _LICENCE_ID.fullmatch(name):
        return {"license": name}
    # The hub takes only these characters in a licence's name.
    slug = "-".join(re.findall(r"[a-z0-9.]+", name.rpartition("://")[2]))
    return {"license": "other", "license_name": slug or "other", **({"license_link": url} if is_url(url) else {})}
