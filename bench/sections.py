"""Copy the marked tables of a report from compare.py or gpu-check into a page that has the same markers.

A page gives results, so the verdicts on targets are left out.
"""

import argparse
import re
from pathlib import Path

SECTION = re.compile(r"^<!-- begin (?P<name>[\w -]+) -->$.*?^<!-- end (?P=name) -->$", re.M | re.S)
VERDICT = re.compile(r" \((?:target|at most) [^()]*\)")  # as tables.judged writes it


def marked(name: str, text: str) -> str:
    return f"<!-- begin {name} -->\n\n{text}\n\n<!-- end {name} -->"


def update(page: Path, report: str) -> None:
    new = {section["name"]: VERDICT.sub("", section[0]) for section in SECTION.finditer(report)}
    if not new:
        raise SystemExit("the report holds no complete table")
    text = page.read_text()
    if missing := new.keys() - {section["name"] for section in SECTION.finditer(text)}:
        raise SystemExit(f"{page} has no markers for: {', '.join(sorted(missing))}")
    page.write_text(SECTION.sub(lambda old: new.get(old["name"], old[0]), text))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("report", metavar="REPORT", type=Path)
    parser.add_argument("page", metavar="PAGE", type=Path)
    args = parser.parse_args()
    update(args.page, args.report.read_text())


if __name__ == "__main__":
    main()
