"""Inputs and models as people really save them."""

import io
import json
import pickle
import struct
import zipfile

import numpy as np
import onnx
import pytest
from cli.command import DIFFERENCE, onnx_tc, outputs_of, parse_model, refusal, write_model, write_tensor
from onnx import numpy_helper

A, B = np.array([[5, 7, 9], [1, 2, 4]], np.float32), np.array([[4, 5, 6], [0, 0, 0.5]], np.float32)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_an_archive_binds_by_name_or_else_in_order(tmp_path, save):
    model, archive = write_model(tmp_path, DIFFERENCE), tmp_path / "mes entrées.npz"
    save(archive, b=np.asfortranarray(B), a=A.astype(">f4"))
    assert np.array_equal(outputs_of(model, "--inputs", archive)[0], A - B)
    save(archive, B, A)
    assert np.array_equal(outputs_of(model, "--inputs", archive)[0], B - A)


def test_every_path_may_have_spaces_and_accents(tmp_path):
    folder = tmp_path / "mes modèles à = 1"
    model, bundle = (
        write_model(folder, DIFFERENCE).rename(folder / "le modèle.onnx"),
        folder / "le paquet é.otc",
    )
    given = [
        "--input",
        f"a={write_tensor(folder / 'à a.npy', A)}",
        "--input",
        f"b={write_tensor(folder / 'à b.pb', B)}",
    ]
    onnx_tc(
        "export",
        model,
        "--target",
        "cpu",
        "-o",
        bundle,
        *given,
        env={"ONNX_TC_CACHE": str(folder / "antémémoire 1")},
    )
    for path in (model, bundle):
        assert np.array_equal(outputs_of(path, *given, device="cpu")[0], A - B)


@pytest.mark.parametrize(
    "values", [np.float32(2), np.zeros((0, 3), np.float32)], ids=["0-dimensional", "empty"]
)
def test_an_array_without_axes_or_elements_goes_through_a_run(tmp_path, values):
    shape = str(list(values.shape)) if values.shape else ""
    model = write_model(tmp_path, f"g (float{shape} x) => (float{shape} y) {{ y = Neg(x) }}")
    (output,) = outputs_of(model, "--input", f"x={write_tensor(tmp_path / 'x.npy', values)}", device="cpu")
    np.testing.assert_array_equal(output, -values, strict=True)


def test_a_bad_archive(tmp_path):
    model, archive = write_model(tmp_path, DIFFERENCE), tmp_path / "x.npz"
    assert "No such file" in refusal("run", model, "--inputs", archive)
    np.savez(archive, a=A, c=B)
    assert "no input 'c'" in refusal("run", model, "--inputs", archive)
    assert "give it with --inputs" in refusal("run", model, "--input", f"a={archive}")
    whole = archive.read_bytes()
    archive.write_bytes(whole.replace(A.tobytes(), B.tobytes()))
    assert "array 'a': it is damaged" in refusal("run", model, "--inputs", archive)
    archive.write_bytes(whole[:-30])
    assert "truncated" in refusal("run", model, "--inputs", archive)
    size = whole.index(b"PK\x01\x02") + 24  # of the first array, in the archive's list
    archive.write_bytes(whole[:size] + struct.pack("<I", 2**32 - 2) + whole[size + 4 :])
    assert "array 'a': it is damaged" in refusal("run", model, "--inputs", archive)
    np.savez(archive, a=np.array(["text"]))
    assert "array 'a': NumPy type" in refusal("run", model, "--inputs", archive)


def run_with(folder, declared, values, dtype):
    model = write_model(folder, f"g ({declared}[n] x) => ({declared}[n] y) {{ y = Identity(x) }}")
    return (
        "run",
        model,
        "--device",
        "ref",
        "--input",
        f"x={write_tensor(folder / 'x.npy', values, dtype=dtype)}",
    )


@pytest.mark.parametrize(
    ("declared", "wanted", "given", "values"),
    [
        ("float", np.float32, np.float64, [0.1, -np.inf, np.nan, 1e-60]),
        ("float16", np.float16, np.float32, [0.1, 65504]),
        ("int64", np.int64, np.int32, [-(2**31), 7]),
        ("int32", np.int32, np.int64, [-(2**31), 2**31 - 1]),
        ("int64", np.int64, np.uint8, [255]),
    ],
)
def test_another_width_is_converted_with_a_notice(tmp_path, declared, wanted, given, values):
    done = onnx_tc(*run_with(tmp_path, declared, values, given), "--output-dir", tmp_path)
    assert f"is given as {np.dtype(given)}, so it is converted to {np.dtype(wanted)}" in done.stderr
    np.testing.assert_array_equal(
        np.load(tmp_path / "output_0.npy"), np.array(values, given).astype(wanted), strict=True
    )


@pytest.mark.parametrize(
    ("declared", "given", "value"),
    [
        ("int32", np.int64, 2**31),
        ("uint64", np.int64, -1),
        ("int64", np.uint64, 2**63),
        ("float", np.float64, 1e39),
    ],
)
def test_a_value_that_does_not_fit_is_refused(tmp_path, declared, given, value):
    assert "input 'x': element 1 is" in refusal(*run_with(tmp_path, declared, [0, value], given))


def test_a_float_is_not_taken_for_an_integer(tmp_path):
    assert "but it was given float64" in refusal(*run_with(tmp_path, "int64", [1.5], np.float64))


def zipped(name):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as archive:
        archive.writestr(name, pickle.dumps({}))
    return data.getvalue()


HEADER = json.dumps({"w": {"dtype": "F32", "shape": [1], "data_offsets": [0, 4]}}).encode()


@pytest.mark.parametrize(
    ("content", "named"),
    [
        (b"\n\n<!DOCTYPE html>\n<html lang='en'></html>", "an HTML page"),
        (b"<!-- a login page -->\n<head></head>", "an HTML page"),
        (zipped("model/data.pkl"), "a PyTorch checkpoint"),
        (pickle.dumps(0x1950A86A20F9469CFC6C, protocol=2), "a PyTorch checkpoint"),
        (zipped("model.onnx"), "a zip archive"),
        (struct.pack("<Q", len(HEADER)) + HEADER + bytes(4), "a safetensors checkpoint"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "a Git LFS pointer"),
    ],
    ids=["html", "bare html", "torch", "old torch", "zip", "safetensors", "lfs"],
)
def test_what_is_given_in_a_models_place_is_named(tmp_path, content, named):
    (tmp_path / "model.onnx").write_bytes(content)
    assert f"this is {named}" in refusal("run", tmp_path / "model.onnx")


def test_a_model_in_a_hugging_face_cache_runs_and_exports(tmp_path):
    snapshot, blobs = tmp_path / "models--a--b/snapshots/0f", tmp_path / "models--a--b/blobs"
    model = parse_model("g (float[2, 3] a) => (float[2, 3] y) { y = Sub(a, b) }")
    model.graph.initializer.append(numpy_helper.from_array(B, "b"))
    snapshot.mkdir(parents=True)
    blobs.mkdir()
    onnx.save(model, blobs / "1", save_as_external_data=True, location="weights", size_threshold=0)
    (blobs / "weights").rename(blobs / "2")
    (snapshot / "model.onnx").symlink_to("../../blobs/1")
    (snapshot / "weights").symlink_to("../../blobs/2")
    given = ["--input", f"a={write_tensor(tmp_path / 'a.npy', A)}"]
    onnx_tc("export", snapshot / "model.onnx", "--target", "cpu", "-o", tmp_path / "model.otc")
    for path in (snapshot / "model.onnx", tmp_path / "model.otc"):
        assert np.array_equal(outputs_of(path, *given)[0], A - B)


def test_files_named_after_inputs_are_bound_by_name(tmp_path):
    model = write_model(
        tmp_path,
        "g (float[2, 3] mask, float[2, 3] input_ids) => (float[2, 3] y) { y = Sub(input_ids, mask) }",
    )
    write_tensor(tmp_path / "input_ids.npy", A)
    write_tensor(tmp_path / "input_mask.npy", B)
    assert np.array_equal(outputs_of(model, "--inputs", tmp_path)[0], A - B)


def test_a_missing_numbered_file_does_not_shift_the_others(tmp_path):
    write_tensor(tmp_path / "input_1.npy", B)
    message = refusal("run", write_model(tmp_path, DIFFERENCE), "--device", "ref", "--inputs", tmp_path)
    assert "there is no input_0 before input_1" in message


def test_no_command_writes_over_the_model_or_its_weights(tmp_path):
    model, path = (
        parse_model("g (float[2, 3] a) => (float[2, 3] y) { y = Sub(a, b) }"),
        tmp_path / "model.onnx",
    )
    model.graph.initializer.append(numpy_helper.from_array(B, "b"))
    onnx.save(model, path, save_as_external_data=True, location="weights", size_threshold=0)
    assert "holds its weights" in refusal("export", path, "-o", tmp_path / "weights")
    for report in ("--csv", "--trace", "--html"):
        assert "is the model itself" in refusal("bench", path, report, path)
    assert np.array_equal(outputs_of(path, "--input", f"a={write_tensor(tmp_path / 'a.npy', A)}")[0], A - B)
