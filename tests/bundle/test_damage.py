"""Files that are not whole, and exports that do not finish."""

import resource
import signal
import struct
import subprocess

import pytest
from bundles import checksum, export, network, rewrite_manifest
from command import PROGRAM, onnx_tc, refusal


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return export(tmp_path_factory.mktemp("whole"), network(), "--target", "cpu")


@pytest.fixture
def copy(tmp_path, files):
    (tmp_path / "copy.otc").write_bytes(files[1].read_bytes())
    return tmp_path / "copy.otc"


def error_of(path):
    return onnx_tc("run", path, "--device", "cpu", status=1).stderr


def test_a_changed_byte_anywhere(copy):
    whole = copy.read_bytes()
    (manifest,) = struct.unpack_from("<Q", whole, 8)
    for position in [
        *range(0, 64, 7),
        *range(64, len(whole), len(whole) // 40),
        manifest - 1,
        manifest,
        len(whole) - 1,
    ]:
        copy.write_bytes(whole[:position] + bytes([whole[position] ^ 4]) + whole[position + 1 :])
        assert "damaged" in error_of(copy), position


def test_a_file_that_is_too_short_or_too_long(copy):
    whole = copy.read_bytes()
    for size in (3, 63, 64, len(whole) // 2, len(whole) - 1):
        copy.write_bytes(whole[:size])
        assert "the bundle is truncated" in error_of(copy)
    copy.write_bytes(whole + b"\n")
    assert f"it has {len(whole) + 1} bytes, but was written with {len(whole)}" in error_of(copy)


def test_a_newer_format(copy):
    rewrite_manifest(copy, lambda manifest: manifest.replace(b"\x08\x03", b"\x08\x63", 1))
    assert "the newer format 99, from onnx-tc" in refusal("run", copy)


def test_a_bundle_is_known_by_its_contents(copy):
    onnx_tc("run", copy.rename(copy.with_suffix(".bin")), "--device", "cpu")


@pytest.mark.parametrize("disposition", [signal.SIG_IGN, signal.SIG_DFL], ids=["full disk", "killed"])
def test_an_export_that_cannot_finish_leaves_the_old_file(files, copy, disposition):
    def limit_files():
        signal.signal(signal.SIGXFSZ, disposition)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (copy.stat().st_size - 100,) * 2)

    command = [PROGRAM, "export", files[0], "-o", copy, "--target", "cpu"]
    done = subprocess.run(
        command, preexec_fn=limit_files, restore_signals=False, capture_output=True, text=True
    )
    if disposition == signal.SIG_IGN:
        assert done.returncode == 1 and f"cannot write {copy}: File too large" in done.stderr
    else:
        assert done.returncode == -signal.SIGXFSZ
    assert list(copy.parent.iterdir()) == [copy]
    assert copy.read_bytes() == files[1].read_bytes()


def rewrite_model(bundle, old, new):
    """Changes bytes of the ONNX model, which is the last section, and mends the checksums."""
    data = bundle.read_bytes()
    (end,) = struct.unpack_from("<Q", data, 8)
    start = max(at for at in range(64, data.rindex(old, 0, end), 64) if data[at : at + 2] == b"\x08\x08")
    section = next(s for cut in range(64) if checksum(s := data[start : end - cut]) in data[end:])
    changed = section.replace(old, new)
    bundle.write_bytes(data.replace(section, changed))
    rewrite_manifest(bundle, lambda manifest: manifest.replace(checksum(section), checksum(changed)))


@pytest.mark.parametrize(
    "tensor", [b"\x08\x04\x08\x18\x10\x01", b"\x08\x60\x08\x18\x10\x09"], ids=["small", "bool"]
)
def test_a_derived_tensor_of_another_shape_or_type(copy, tensor):
    rewrite_model(copy, b"\x08\x18\x08\x18\x10\x01\x42\x04keys", tensor + b"\x42\x04keys")
    assert "it cannot derive this tensor" in error_of(copy)
