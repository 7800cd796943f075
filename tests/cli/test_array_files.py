"""`shapetune tune SET x=@x.npy`."""

import io
import os

import ml_dtypes
import numpy as np
import pytest

import shapetune as st
from shapetune.cli.arguments import arrays_of, read_shape
from shapetune.client.upload import Upload
from shapetune.spec.errors import SpecError
from shapetune.spec.kernel_set import KernelSet
from tests.sets import DOUBLE, N, X, Y, dawdle, kernel, make_set

PLAIN = np.arange(12, dtype=np.float32).reshape(3, 4)
ANY_MATRIX = KernelSet.parse(make_set(kernel("k"), args=[X | {"shape": ["M", "N"], "dtype": "T"}, Y, N]))


def saved(array, save=np.save):
    save(file := io.BytesIO(), array)
    return file.getvalue()


def test_the_command_tunes_on_the_file(connected, client, tmp_path):
    document = make_set(kernel("wrong", DOUBLE + "if (x[0] == 77) y[0] = 0;"), kernel("right", dawdle(9000) + DOUBLE))
    np.save(tmp_path / "x.npy", np.full(100, 77, ">f4"))
    done = connected("tune", client.register(document).name, "x=@x.npy", "--device=cpu")
    assert "Winner: right" in done.stdout and "on the arrays that were sent" in done.stdout, done.stderr
    np.save(tmp_path / "x.npy", PLAIN)
    done = connected("tune", document["name"], "x=@x.npy", "--device=cpu")
    assert done.returncode == 2 and "x has the dimensions [N], not 2 of them" in done.stderr


@pytest.mark.parametrize(
    ("array", "dtype"),
    [(np.asfortranarray(PLAIN), "float32"), (PLAIN.astype(">f4"), "float32"), (PLAIN.astype("bfloat16"), "bfloat16")],
)
@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
@pytest.mark.filterwarnings("ignore:Stored array in format")
def test_every_form_of_a_file_gives_the_same_array(tmp_path, array, dtype, version):
    with (tmp_path / "x.npy").open("wb") as file:
        np.lib.format.write_array(file, array, version)
    words = {"x": f"@{file.name}"}
    assert read_shape(ANY_MATRIX, words, None) == {"x": ((3, 4), dtype)}
    assert b"".join(Upload(arrays_of(words)).pieces(b"")) == PLAIN.astype(getattr(ml_dtypes, dtype, dtype)).tobytes()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "No such file"),
        (b"", "it is empty"),
        (b"1,2,3\n", "not a .npy file"),
        (saved(PLAIN, np.savez), "an archive"),
        (saved(np.array([print])), "Python objects"),
        (saved(PLAIN)[:-1], "takes 48 bytes, and it has 47"),
        (saved(PLAIN)[:30], "header is damaged or cut short"),
        (saved(PLAIN).replace(b"(3, 4)", b"(3, 4 "), "header is damaged"),
        (saved(PLAIN[:0]), "1 or more"),
        (saved(PLAIN.astype(np.float64)), "holds float64, but --dtype says float32"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_named_with_its_fault(tmp_path, content, cause):
    if content is not None:
        (tmp_path / "x.npy").write_bytes(content)
    with pytest.raises(SpecError, match=rf"x: .*x\.npy.*{cause}"):
        read_shape(ANY_MATRIX, {"x": f"@{tmp_path}/x.npy"}, "float32")


def test_a_damaged_header_never_gives_more_than_a_message(tmp_path):
    rng = np.random.default_rng(0)
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(SpecError, match="not a regular file"):
        arrays_of({"x": f"@{tmp_path}/pipe"})
    refused = 0
    for number in range(300):
        content = bytearray(saved(PLAIN))
        content[rng.integers(75)] = rng.choice([*b"0123456789-(){}',OSUV\n\0\xff"])
        (path := tmp_path / f"{number}.npy").write_bytes(content)
        try:
            upload = Upload(arrays_of({"x": f"@{path}"}))
            assert len(b"".join(upload.pieces(b""))) == upload.size <= PLAIN.nbytes
        except (SpecError, st.InvalidRequest):
            refused += 1
    assert refused > 200
