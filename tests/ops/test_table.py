"""The operator table agrees with ONNX's schemas, the manual and the rows."""

import os
import re

import pytest
from onnx import defs
from onnxruntime.capi.onnxruntime_pybind11_state import get_all_operator_schema
from operator_table import MICROSOFT, PAGE, read_table, updated_page
from ops.programs import PROGRAMS
from ops.rows import ROWS

TABLE = read_table(os.environ["PRINT_TABLE"])
MICROSOFT_TABLE = read_table(os.environ["PRINT_TABLE"], MICROSOFT)
FIRST_COMPLETE_OPSET, LAST_OPSET = 7, 29
UNSUPPORTED_ATTRIBUTES = {"Constant": {"value_string", "value_strings"}}


def schema_of(name, opset):
    """ONNX's, or else the one that ONNX Runtime adds to ONNX's domain."""
    if defs.has(name, opset):
        return defs.get_schema(name, opset)
    added = [s for s in get_all_operator_schema() if (s.domain, s.name) == ("", name)]
    return max((s for s in added if s.since_version <= opset), key=lambda s: s.since_version)


@pytest.mark.parametrize("name", TABLE)
def test_entries_match_the_schemas(name):
    entries = TABLE[name]
    for opset in range(1, LAST_OPSET + 1):
        if opset not in entries:
            absent = not defs.has(name, opset) or defs.get_schema(name, opset).deprecated
            assert absent or opset < FIRST_COMPLETE_OPSET, opset
            continue
        schema, entry = schema_of(name, opset), entries[opset]
        assert entry.attributes == set(schema.attributes) - UNSUPPORTED_ATTRIBUTES.get(name, set()), opset
        assert entry.least_inputs <= schema.min_input, opset
        assert entry.most_inputs == (-1 if schema.max_input == 2**31 - 1 else schema.max_input), opset
    # An operator is taken in an older opset only if ONNX has not changed it since, or ONNX Runtime runs it.
    if min(entries) < FIRST_COMPLETE_OPSET and name != "Reshape":
        assert schema_of(name, FIRST_COMPLETE_OPSET).since_version <= min(entries)


def test_entries_of_onnx_runtime_match_its_schemas():
    """An attribute that an entry lacks is refused, so only one that the schema lacks is wrong."""
    schemas = {s.name: s for s in get_all_operator_schema() if s.domain == MICROSOFT}
    for name, entries in MICROSOFT_TABLE.items():
        schema, entry = schemas[name], entries[1]
        assert entry.attributes <= set(schema.attributes), name
        assert entry.most_inputs <= schema.max_input, name


def test_the_manual_lists_the_table():
    assert PAGE.read_text() == updated_page(TABLE, MICROSOFT_TABLE), "run `make operators`"


def test_every_operator_has_a_row():
    in_programs = {
        name for name in TABLE for program in PROGRAMS.values() if re.search(rf"= {name}\b", program.text)
    }
    assert {row.op for row in ROWS if not row.domain} | in_programs == set(TABLE)
