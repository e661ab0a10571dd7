"""The dataset's description in MLCommons' Croissant 1.0 format."""

from collections.abc import Sequence
from typing import Any

from advsynth.reports.metadata import METADATA_FILE, DatasetStats
from advsynth.reports.publication import Publication

_TERMS = (
    *("citeAs", "column", "extract", "field", "fileObject", "fileProperty", "fileSet", "format", "includes"),
    *("isLiveDataset", "jsonPath", "key", "md5", "parentField", "path", "recordSet", "references", "regex"),
    *("repeated", "replace", "samplingRate", "separator", "source", "subField", "transform", "equivalentProperty"),
)
_CONTEXT = {
    "@language": "en",
    "@vocab": "https://schema.org/",
    "sc": "https://schema.org/",
    "cr": "http://mlcommons.org/croissant/",
    "rai": "http://mlcommons.org/croissant/RAI/",
    "dct": "http://purl.org/dc/terms/",
    "conformsTo": "dct:conformsTo",
    "data": {"@id": "cr:data", "@type": "@json"},
    "dataType": {"@id": "cr:dataType", "@type": "@vocab"},
    "examples": {"@id": "cr:examples", "@type": "@json"},
    **{term: f"cr:{term}" for term in _TERMS},
}
_MEDIA_TYPES = {"jpg": "image/jpeg", "png": "image/png", "webp": "image/webp"}
_COLUMNS = {
    "image_id": ("sc:Integer", "The image's id in the COCO files."),
    "file_name": ("sc:Text", "Its path below images/<split>/<condition>."),
    "width": ("sc:Integer", "Width in pixels."),
    "height": ("sc:Integer", "Height in pixels."),
    "condition": ("sc:Text", "The condition of the recipe that it was rendered in."),
    "source": ("sc:Text", "The source image that it was made from."),
    "seed": ("sc:Integer", "The seed that it was rendered with."),
    "effects": ("sc:Text", "The effects and their values, as JSON."),
    "scale_source": ("sc:Text", "Where its depth scale came from."),
}
_OBJECT_COLUMNS = {
    "bbox": ("sc:Float", "For each object, x, y, width and height in pixels."),
    "category": ("sc:Text", "Each object's class."),
    "contrast": ("sc:Float", "The fraction of each object's contrast that the weather left."),
    "visible": ("sc:Boolean", "False for each object that the weather erased."),
}


def croissant(
    stats: DatasetStats, title: str, description: str, publication: Publication, licences: Sequence[tuple[str, str]]
) -> dict[str, Any]:
    """JSON-LD with two record sets: ``images``, the files, and ``labels``, a row of objects for each."""
    suffixes = sorted({suffix for folder in stats.folders for suffix in folder.suffixes})
    images = [
        _field("images/path", "sc:Text", "Its path in the dataset.", "image-files", {"fileProperty": "fullpath"}),
        _field("images/image", "sc:ImageObject", "The image.", "image-files", {"fileProperty": "content"}),
    ]
    split = _field("labels/split", "sc:Text", "The image's split.", "metadata-files", {"fileProperty": "fullpath"})
    split["source"]["transform"] = {"regex": "^images/([^/]+)/.*$"}
    labels = [split]
    for name, (kind, meaning) in _COLUMNS.items():
        labels.append(_field(f"labels/{name}", kind, meaning, "metadata-files", {"column": name}))
    for name, (kind, meaning) in _OBJECT_COLUMNS.items():
        column = _field(f"labels/{name}", kind, meaning, "metadata-files", {"column": "objects"})
        column["source"]["transform"] = {"jsonPath": name}
        labels.append(column | {"repeated": True})
    stated = {
        "url": publication.url,
        "creator": [
            *({"@type": "sc:Person", "name": name} for name in publication.creators),
            *({"@type": "sc:Organization", "name": name} for name in publication.organizations),
        ],
        "datePublished": publication.date_published,
        "license": [url or name for name, url in licences],
    }
    return {
        "@context": _CONTEXT,
        "@type": "sc:Dataset",
        "conformsTo": "http://mlcommons.org/croissant/1.0",
        "name": title,
        "description": description,
        "keywords": ["synthetic", "adverse weather", *stats.conditions],
        **{name: value for name, value in stated.items() if value},
        "distribution": [
            _file_set("image-files", [_MEDIA_TYPES[s] for s in suffixes], [f"images/**/*.{s}" for s in suffixes]),
            _file_set("metadata-files", ["application/jsonlines"], [f"images/*/*/{METADATA_FILE}"]),
            _file_set("coco-files", ["application/json"], ["annotations/*.json"]),
        ],
        "recordSet": [
            {"@type": "cr:RecordSet", "@id": "images", "name": "images", "field": images},
            {"@type": "cr:RecordSet", "@id": "labels", "name": "labels", "field": labels},
        ],
    }


def _file_set(name: str, media_types: list[str], patterns: list[str]) -> dict[str, Any]:
    return {"@type": "cr:FileSet", "@id": name, "name": name, "encodingFormat": media_types, "includes": patterns}


def _field(name: str, kind: str, meaning: str, file_set: str, extract: dict[str, str]) -> dict[str, Any]:
    return {
        "@type": "cr:Field",
        "@id": name,
        "name": name.partition("/")[2],
        "description": meaning,
        "dataType": kind,
        "source": {"fileSet": {"@id": file_set}, "extract": extract},
    }
