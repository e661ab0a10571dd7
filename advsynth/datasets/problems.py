"""One short report of what reading a dataset repaired or left out."""

from collections import Counter
from collections.abc import Iterable

from advsynth.datasets.records import Problem


def count_problems(problems: Iterable[Problem]) -> dict[str, int]:
    """How many there are of each kind, the commonest first."""
    return dict(Counter(problem.kind for problem in problems).most_common())


def problem_report(problems: Iterable[Problem], examples: int = 3) -> list[str]:
    """One line for each kind, losses first, with its count and the first few places. Empty for a clean source."""
    by_kind: dict[str, list[Problem]] = {}
    for problem in problems:
        by_kind.setdefault(problem.kind, []).append(problem)
    lines = []
    for kind, found in sorted(by_kind.items(), key=lambda item: (not item[1][0].lost, -len(item[1]))):
        counts = Counter(f"{each.where} ({each.detail})" if each.detail else each.where for each in found)
        places = list(counts)[:examples]
        if rest := len(found) - sum(counts[place] for place in places):
            places.append(f"and {rest:,} more")
        lines.append(f"{'left out' if found[0].lost else 'note'}: {len(found):,} x {kind}: {'; '.join(places)}")
    return lines
