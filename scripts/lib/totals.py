"""Prints one line of totals for each JUnit file, then each failure and the reasons for the skips."""

import re
import sys
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree


def skip_reason(case: ElementTree.Element, skipped: ElementTree.Element) -> str:
    """CTest has GoogleTest's reason only in the test's output."""
    printed = re.search(r": Skipped\n(.+)", case.findtext("system-out") or "")
    return printed[1] if printed else skipped.get("message", "no reason given")


def summarise(path: Path) -> None:
    passed = 0
    failures: list[str] = []
    skips: Counter[str] = Counter()
    for case in ElementTree.parse(path).iter("testcase"):
        skipped = case.find("skipped")
        # CTest also writes "skipped" for a test whose program it could not find.
        not_started = case.get("status") == "notrun" and "[  SKIPPED ]" not in (
            case.findtext("system-out") or ""
        )
        if case.find("failure") is not None or case.find("error") is not None or not_started:
            failures.append(case.get("name", "?"))
        elif skipped is not None:
            skips[skip_reason(case, skipped)] += 1
        elif case.get("status") == "disabled":
            skips["disabled"] += 1
        else:
            passed += 1
    print(f"{path.stem}: {passed} passed, {len(failures)} failed, {skips.total()} skipped")
    for name in failures:
        print(f"  failed: {name}")
    for reason, count in skips.items():
        print(f"  skipped {count}: {reason}")


if __name__ == "__main__":
    for argument in sys.argv[1:]:
        summarise(Path(argument))
