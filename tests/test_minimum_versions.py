"""The versions in .ci/minimum-versions.txt are the ones that were tested, so the bounds must be exactly those."""

import itertools
import tomllib
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

ROOT = Path(__file__).parents[1]
UNBOUNDED = {"types-PyYAML"}  # type stubs, which never run


def lowest_versions(lines):
    requirements = [Requirement(line) for line in lines if line not in UNBOUNDED]
    versions = set()
    for requirement in requirements:
        bounds = [Version(each.version) for each in requirement.specifier if each.operator in (">=", "==")]
        assert bounds, f"{requirement} has no lower bound"
        versions.add((canonicalize_name(requirement.name), max(bounds)))
    return versions


def test_every_lower_bound_is_the_tested_version():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    declared = itertools.chain(project["dependencies"], *project["optional-dependencies"].values())
    lines = (ROOT / ".ci/minimum-versions.txt").read_text(encoding="utf-8").splitlines()
    assert lowest_versions(declared) == lowest_versions(line for line in lines if line and not line.startswith("#"))
