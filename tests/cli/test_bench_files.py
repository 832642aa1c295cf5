"""The CSV, the trace and the page agree with the JSON, and a model's names stay text in all of them."""

import csv
import math
import re
from html.parser import HTMLParser
from types import SimpleNamespace

import pytest
from cli.command import DIFFERENCE, NO_GPU, onnx_tc, onnx_tc_json, parse_model, strict_json, write_model

# Each name, and how it is shown.
NAMES = {
    "=1+1": "=1+1",
    " @SUM(A1)": " @SUM(A1)",
    "+a": "+a",
    "-a": "-a",
    "\"><script>alert(1)</script>&amp;'": "\"><script>alert(1)</script>&amp;'",
    'a,"b"\r\n\x1b[2J%s%n': 'a,"b"\\x0d\\x0a\\x1b[2J%s%n',
    "é\u202e": "é\\xe2\\x80\\xae",
}
OPTIONS = ["--device", "cpu", "--threads", "1", "--no-fuse"]


class Page(HTMLParser):
    """Every element's tag and attributes, with the text that follows its start tag."""

    def __init__(self, text):
        super().__init__()
        self.elements = []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.elements.append(SimpleNamespace(tag=tag, attributes=dict(attributes), text=""))

    def handle_data(self, data):
        if self.elements:
            self.elements[-1].text += data

    def all(self, tag):
        return [element for element in self.elements if element.tag == tag]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files") / "<b>"
    nodes = " ".join(f"t{i + 1} = {'Tanh' if i % 2 else 'Neg'}(t{i})" for i in range(len(NAMES)))
    model = parse_model(f"g (float[4000] t0) => (float[4000] t{len(NAMES)}) {{ {nodes} }}")
    for node, name in zip(model.graph.node, NAMES, strict=True):
        node.name = name
    path = write_model(folder, model)
    files = [f"--{option}={folder / option}" for option in ("csv", "trace", "html")]
    results = onnx_tc_json("bench", path, *OPTIONS, *files)
    with open(folder / "csv", newline="", encoding="utf-8") as file:
        rows = list(csv.DictReader(file, strict=True))
    trace = strict_json((folder / "trace").read_text())
    page = Page((folder / "html").read_text(encoding="utf-8"))
    return SimpleNamespace(
        model=path, results=results, steps=results["steps"], rows=rows, trace=trace, page=page
    )


def test_names_in_json_and_the_table(run):
    assert [step["nodes"] for step in run.steps] == [[name] for name in NAMES]
    lines = onnx_tc("bench", run.model, *OPTIONS).stdout.split("\n")
    assert [line[8:] for line in lines[4 : 2 + 3 * len(NAMES) : 3]] == list(NAMES.values())


def test_the_csv(run):
    shown = list(NAMES.values())
    assert [row["nodes"] for row in run.rows] == [f"'{formula}" for formula in shown[:4]] + shown[4:]
    for index, (row, step) in enumerate(zip(run.rows, run.steps, strict=True)):
        assert (row["step"], row["outputs"], row["bytes"], row["gain_ms"]) == (
            str(index),
            "float32[4000]",
            "32000",
            "",
        )
        for key in ("time_ms", "share", "flops", "bytes_per_second", "copy_fraction"):
            assert float(row[key]) == pytest.approx(step[key])
        assert (row["device"], row["precision"]) == ("cpu (1 thread)", "fp32")


def test_the_trace(run):
    upload, whole, download, *steps = [event for event in run.trace["traceEvents"] if event["ph"] == "X"]
    assert whole["dur"] == pytest.approx(1000 * run.results["latency_ms"]["median"])
    assert (whole["ts"], download["ts"]) == pytest.approx((upload["dur"], upload["dur"] + whole["dur"]))
    start = whole["ts"]
    for event, step, name in zip(steps, run.steps, NAMES, strict=True):
        assert (event["ts"], event["dur"]) == pytest.approx((start, 1000 * step["time_ms"]))
        assert event["args"]["nodes"] == [name]
        assert event["tid"] != whole["tid"]
        start += event["dur"]


def test_the_page_holds_names_as_text_and_needs_nothing_else(run):
    assert [element.text for element in run.page.all("small")][-len(NAMES) :] == list(NAMES.values())
    assert run.page.all("h1")[0].text.strip() == str(run.model)
    assert not {"script", "link", "img", "iframe"} & {element.tag for element in run.page.elements}
    assert not re.search(r"url\(|@import", run.page.all("style")[0].text)
    links = {element.attributes["href"] for element in run.page.all("a")}
    assert links == {f"#{element.attributes['id']}" for element in run.page.all("details")}


def test_the_page_gives_shapes_and_ranks_each_shape_of_a_matmul_by_itself(tmp_path):
    text = """g (float[n,16] x, float[16,16] a, float[16,48] b) => (float[n,48] y) {
        p = MatMul(x, a)  q = MatMul(p, a)  y = MatMul(q, b)
    }"""
    options = ["--dim", "n=20", "--iterations", "2", "--html", tmp_path / "page"]
    results = onnx_tc_json("bench", write_model(tmp_path, text), *options, env=NO_GPU)
    html = (tmp_path / "page").read_text(encoding="utf-8")
    assert results["inputs"][0] == {"name": "x", "type": "float32", "shape": [20, 16]}
    assert Page(html).all("dd")[0].text.strip() == "x: float32[20,16], a: float32[16,16], b: float32[16,48]"
    assert sorted(re.findall(r"<small>([^<]*)</small></th><td>&times;(\d)", html)) == [
        ("[20,16] [16,16] \u2192 [20,16]", "2"),
        ("[20,16] [16,48] \u2192 [20,48]", "1"),
    ]
    headline = re.search(r'<p class="headline">.*', html)[0]
    assert "on cpu (" in headline and "cuda" not in headline
    assert "not cuda: " in Page(html[html.index("<dt>device") :]).all("dd")[0].text


def test_the_page_has_each_steps_code(run):
    texts = [element.text.strip() for element in run.page.all("pre")]
    for stage, pieces in [("tc", texts[0::2]), ("source", texts[1::2])]:
        whole = onnx_tc("inspect", run.model, *OPTIONS, "--stage", stage).stdout
        for index, (piece, step) in enumerate(zip(pieces, run.steps, strict=True)):
            assert piece in whole
            assert step["detail"] in piece
            assert ("tanh" in piece) == bool(index % 2)


def test_the_roofline_puts_each_step_where_its_axes_say(run):
    def coordinate(value, anchor, attribute):
        ticks = [
            (math.log10(float(label.text)), float(label.attributes[attribute]))
            for label in run.page.all("text")
            if label.attributes.get("text-anchor") == anchor and re.fullmatch(r"[\d.e+-]+\s*", label.text)
        ]
        (low, start), (high, end) = ticks[0], ticks[-1]
        assert low < math.log10(value) < high
        return start + (end - start) * (math.log10(value) - low) / (high - low)

    baseline = 4  # a label sits this far under its line
    for dot, step in zip(run.page.all("circle"), run.steps, strict=True):
        assert float(dot.attributes["cx"]) == pytest.approx(coordinate(1 / 8, "middle", "x"), abs=0.2)
        height = coordinate(step["flops_per_second"] / 1e9, "end", "y") - baseline
        assert float(dot.attributes["cy"]) == pytest.approx(height, abs=0.2)


@pytest.mark.parametrize(
    ("option", "path", "cause"),
    [
        ("--csv", "/dev/full", "No space"),
        ("--trace", "{}", "Is a directory"),
        ("--html", "{}/absent/page", "No such file"),
    ],
)
def test_a_file_that_cannot_be_written_fails_but_keeps_the_results(tmp_path, option, path, cause):
    model = write_model(tmp_path, DIFFERENCE)
    results = onnx_tc_json("bench", model, "--device", "ref", option, path.format(tmp_path), status=1)
    assert f"cannot write {path.format(tmp_path)}: {cause}" in results["error"]
    assert results["latency_ms"]["min"] > 0
