#!/usr/bin/env python3
"""Writes the table of docs/operators.md from the library's own. `make operators` runs this."""

import re
import subprocess
import sys
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

PAGE = Path(__file__).parents[1] / "docs" / "operators.md"
MICROSOFT = "com.microsoft"
SECTION = re.compile(r"(?<=<!-- begin operators -->\n).*?(?=<!-- end operators -->)", re.S)


@dataclass(frozen=True)
class Entry:
    runs: str
    attributes: set[str]
    least_inputs: int
    most_inputs: int


Table = dict[str, dict[int, Entry]]  # by name, then by each opset that has the operator


def read_table(program: str, domain: str = "") -> Table:
    """From tests/ops/print_table.c."""
    last, *lines = subprocess.check_output([program, domain], text=True).splitlines()
    table: Table = {}
    entries = sorted((line.split(",") for line in lines), key=lambda row: (row[0].lower(), int(row[1])))
    for name, since, runs, attributes, least, most in entries:
        table[name] = {opset: entry for opset, entry in table.get(name, {}).items() if opset < int(since)}
        if runs != "removed":
            entry = Entry(runs, set(attributes.split()), int(least), int(most))
            table[name] |= dict.fromkeys(range(int(since), int(last) + 1), entry)
    return table


def listing(table: Table, domain: str) -> str:
    lines = [f"{len(table)} operators of {domain}:", "", "| Operator | Opsets | Runs as |", "|---|---|---|"]
    for name, entries in table.items():
        for runs, group in groupby(entries.items(), lambda item: item[1].runs):
            first, *later = (opset for opset, _ in group)
            lines.append(f"| `{name}` | {first}{f'–{later[-1]}' if later else ''} | {runs} |")
    return "\n" + "\n".join(lines) + "\n"


def updated_page(table: Table, microsoft: Table) -> str:
    listings = listing(table, "ONNX's own domain") + listing(microsoft, f"the domain `{MICROSOFT}`")
    page, count = SECTION.subn(listings + "\n", PAGE.read_text())
    if count != 1:
        raise SystemExit(f"{PAGE} has no markers for the table")
    return page


if __name__ == "__main__":
    PAGE.write_text(updated_page(read_table(sys.argv[1]), read_table(sys.argv[1], MICROSOFT)))
