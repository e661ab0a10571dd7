import json
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from PIL import Image
from typer.testing import CliRunner

from advsynth import InputError, Rain, full_look
from advsynth.cli.app import app
from advsynth.reports.card import write_card
from advsynth.reports.formatting import table, weather_caption
from advsynth.reports.metadata import summarise

SPLITS = {"val": {"c.jpg": 1}, "train": {"a.jpg": 3, "b.jpg": 0}}
MARKDOWN = MarkdownIt("commonmark").enable(["table", "strikethrough"])


def card(out):
    write_card(out)
    _, header, body = (out / "README.md").read_text(encoding="utf-8").split("---\n", 2)
    return yaml.safe_load(header), body


def test_counts_by_split_class_and_condition(make_output):
    header, body = card(make_output(SPLITS, conditions=("rain", "haze")))
    assert [config["config_name"] for config in header["configs"]] == ["default", "rain", "haze"]
    for line in (
        "| Condition | train | val | Total |",
        "| haze | 2 | 1 | 3 |",
        "| Total | 4 | 2 | 6 |",
        "| 绝缘子 | 2 | 2 | 4 | 0 |",
        "| traffic_light | 2 | 0 | 2 | 0 |",
        "| Total | 6 | 2 | 8 | 2 |",
        "| rain | 4 | 1 | 25.0% |",
        "| rain | Augmentations | Blur (3) |",
        "| 6 | geometry | assumed |",
        "visibility_m 50 to 60",
        "advsynth generate towers --preset mixed",
    ):
        assert line in body


@pytest.mark.parametrize(
    ("licenses", "hub_id", "words"),
    [
        (None, "unknown", "not stated"),
        ([{"id": 0, "name": "", "url": ""}], "unknown", "not stated"),
        ([{"name": "CC BY 4.0", "url": "https://example.org/by"}], "cc-by-4.0", "CC BY 4.0 (https://example.org/by)"),
        ([{"name": "Attribution License"}], "other", "Attribution License"),
        ([{"name": "MIT"}, {"name": "CC BY 4.0"}], "other", "MIT"),
        ("Research only", "other", "Research only"),
    ],
)
def test_licences_are_never_guessed(make_output, licenses, hub_id, words):
    models = [{"name": "me/depth", "role": "depth", "licence": None}]
    header, body = card(make_output(SPLITS, source={"name": "s", "images": 3, "licenses": licenses}, models=models))
    assert header["license"] == hub_id
    assert f"| source images and labels | {words} |" in body
    assert "| me/depth | depth | not stated |" in body


def test_users_text_stays_text(make_output):
    name = "x\n---\nlicense: mit\n<script>alert(1)</script>"
    out = make_output(
        SPLITS,
        source={"name": name, "images": 3, "info": {"description": name}},
        skipped=[{"source": name, "reason": "![a](b)"}],
        command="advsynth haze '\n```\n<script>'",
    )
    header, body = card(out)
    assert header["license"] == "unknown"
    page = MARKDOWN.render(body)
    assert "<script" not in page
    assert page.count("<img") == 3
    assert "<td>&lt;img src=x onerror=alert(1)&gt; | *a* [b](c)</td>" in page


@settings(derandomize=True, deadline=None, max_examples=150)
@given(st.text("ab_*`\\[]()<>|&;#~!$-é ", min_size=1).filter(str.strip))
def test_any_cell_reads_back_as_it_was(name):
    cell = [token for token in MARKDOWN.parse(table(["h"], [[name]])) if token.type == "inline"][1]
    assert [(child.type, child.content) for child in cell.children] == [("text", " ".join(name.split()))]


def test_the_same_output_gives_the_same_bytes_in_another_process_without_heavy_imports(make_output):
    out = make_output(SPLITS | {"test": {"d.jpg": 0}})
    write_card(out)
    first = {path: path.read_bytes() for path in out.rglob("*") if path.is_file()}
    script = (
        "import pathlib, sys; from advsynth.reports.card import write_card; write_card(pathlib.Path(sys.argv[1]));"
        "assert not {'torch', 'numba', 'matplotlib', 'huggingface_hub'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script, out], check=True)
    assert {path: path.read_bytes() for path in out.rglob("*") if path.is_file()} == first
    assert not any(str(out.parent).encode() in content for content in first.values())


def test_the_contact_sheet_shows_the_images_in_their_colours(make_output):
    out = make_output(SPLITS)
    write_card(out)
    sheet = np.asarray(Image.open(out / "card/contact-sheet.jpg")).astype(int)
    assert (np.abs(sheet - (200, 40, 40)).max(axis=2) < 12).mean() > 0.4


def test_a_plot_with_nothing_to_show_is_left_out(make_output):
    out = make_output({"train": {"a.jpg": 0}}, conditions=["clear"])
    (out / "card").mkdir()
    (out / "card/visibility.png").write_bytes(b"from an earlier run")
    _, body = card(out)
    assert [path.name for path in (out / "card").iterdir()] == ["contact-sheet.jpg"]
    assert ".png" not in body


def test_counting_keeps_no_rows(make_output):
    out = make_output({"train": {"a.jpg": 3}}, conditions=["haze"])
    file = out / "images/train/haze/metadata.jsonl"
    file.write_bytes(file.read_bytes() * 2000)
    tracemalloc.start()
    summary = summarise(out, [])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (summary.images, summary.objects) == (2000, 6000)
    assert peak < file.stat().st_size / 4


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("run.json", None, "not a finished advsynth output"),
        ("run.json", "{", "cannot be read"),
        ("run.json", json.dumps({"format_version": 2}), "upgrade advsynth"),
        ("run.json", json.dumps({"format_version": 1}), "not as advsynth wrote it"),
        ("images/val/haze/metadata.jsonl", '{"file_name": "c.j', "line 1 of"),
        ("images/val/haze/metadata.jsonl", "", "is empty"),
        ("images/val/haze/c.jpg", "", "missing or damaged"),
    ],
)
def test_a_damaged_output_is_named_and_the_old_card_stays(make_output, name, content, message):
    out = make_output(SPLITS)
    (out / "README.md").write_text("old")
    (out / name).unlink()
    if content is not None:
        (out / name).write_text(content)
    with pytest.raises(InputError, match=message):
        write_card(out)
    assert (out / "README.md").read_text() == "old"


def test_the_command_writes_the_card(make_output):
    out = make_output(SPLITS)
    assert CliRunner().invoke(app, ["card", str(out)]).exit_code == 0
    assert json.loads((out / "croissant.json").read_text())["name"] == "towers in synthetic weather"


def test_the_command_keeps_an_edited_card(make_output):
    out = make_output(SPLITS)
    for _ in range(2):
        CliRunner().invoke(app, ["card", str(out)])
    assert not list(out.glob("README.edited-*"))
    (out / "README.md").write_text("My own words")
    CliRunner().invoke(app, ["card", str(out)])
    assert [path.read_text() for path in out.glob("README.edited-*")] == ["My own words"]


def test_a_caption_starts_with_the_weather_asked_for_and_names_other_steps():
    assert weather_caption(each.to_record() for each in full_look(Rain(rate_mm_h=50))).startswith("rain 50 mm/h")
    assert weather_caption([], ["RandomRain"]) == "RandomRain"
