"""A set as files, and the difference between two versions."""

from hypothesis import given
from hypothesis import strategies as some

from shapetune.server.dashboard.source_files import DEFINITION, MOST_LINES, Difference, differences, files_of
from tests.sets import N, X, Y, kernel, make_set


def test_each_source_is_one_file_however_many_tunables_have_it():
    made = X | {"init": {"kind": "generator", "entry": "g", "source": "def g(): ..."}}
    tunables = [kernel("a", headers={"tile.h": "#define T 4"}), kernel("b", params={"source": [1, 2]})]
    files = files_of(make_set(*tunables, args=(made, Y, N)))
    assert [file.names for file in files] == [
        [DEFINITION],
        ["args / x / init"],
        ["reference"],
        ["tunables / a", "tunables / b"],
        ["tunables / a / tile.h"],
    ]
    assert '  - name: "b"\n    entry: "f"\n    language: "c"\n    params:\n      source: [1, 2]' in files[0].text


def test_versions_differ_only_where_they_were_changed():
    old = make_set(kernel("a", "one;"), kernel("b", "two;"), kernel("c", "three;"))
    new = old | {"tunables": [kernel("b", "two;"), kernel("c", "3;")]}
    changed = {file.names[0]: [line for line in file.lines if line.kind != "kept"] for file in differences(old, new)}
    assert list(changed) == [DEFINITION, "tunables / c", "tunables / a"]
    assert changed["tunables / c"] == [("removed", 3, "three;"), ("added", 3, "3;")]
    assert not differences(old, old)


@given(*[some.lists(some.sampled_from("abc"), max_size=20)] * 4)
def test_taking_out_the_removed_and_the_added_lines_leaves_the_same_text(head, old, new, tail):
    old, new = head + old + tail, head + new + tail
    lines = Difference([], "\n".join(old), "\n".join(new)).lines

    def without(text, kind):
        gone = {line.number for line in lines if line.kind == kind}
        return [each for number, each in enumerate(text, 1) if number not in gone]

    assert without(old, "removed") == without(new, "added")
    assert all((old if kind == "removed" else new)[number - 1] == text for kind, number, text in lines if number)


def test_long_files_are_compared_in_bounded_time_and_room():
    old = [str(number % 150) for number in range(200_000)]
    edited = Difference([], "\n".join(old), "\n".join([*old[:90_000], "new", *old[90_000:]]))
    assert [line for line in edited.lines if line.kind != "kept"] == [("added", 90_001, "new")]
    assert len(Difference([], "\n".join(old), "\n".join(reversed(old))).lines) == MOST_LINES + 1
