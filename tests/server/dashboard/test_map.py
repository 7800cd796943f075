"""Laying keys out as a map."""

from itertools import product

from shapetune.server.dashboard.key_table import ABSENT, KeyTable
from shapetune.server.dashboard.legend import legend_of
from shapetune.server.dashboard.winner_map import lay_out
from shapetune.tuning.key import format_key, parse_key


def table_of(**values):
    return KeyTable([format_key(dict(zip(values, point, strict=True))) for point in product(*values.values())])


def keys_of(winner_map):
    return {place: cell.key for place, cell in winner_map.cells.items()}


def test_the_sizes_that_vary_most_are_the_axes_in_numeric_order():
    table = table_of(K=[8], M=[128, 16, 2], N=[100, 9], T=["float32", "float16", "int8", "bool"])
    shown = lay_out(table, {"at.T": "int8"})
    assert (shown.x.name, [band.first for band in shown.x.bands]) == ("M", ["2", "16", "128"])
    assert [(choice.name, choice.chosen) for choice in shown.choices] == [("K", "8"), ("T", "int8")]
    assert keys_of(shown) == {
        (row, column): f"K=8,M={m},N={n},T=int8"
        for row, n in enumerate([9, 100])
        for column, m in enumerate([2, 16, 128])
    }
    assert keys_of(lay_out(table, {"x": "N", "y": "T", "at.M": "16"}))[3, 1] == "K=8,M=16,N=100,T=int8"
    assert [cell.count for cell in lay_out(table, {"y": "", "at.T": "*"}).cells.values()] == [4, 4, 4]


def test_held_values_default_to_a_slice_that_has_keys():
    table = KeyTable(["A=x,B=p,N=1", "A=x,B=p,N=2", "A=y,B=q,N=3"])
    assert list(keys_of(lay_out(table, {})).values()) == ["A=x,B=p,N=1", "A=x,B=p,N=2"]
    assert list(keys_of(lay_out(table, {"at.B": "q"})).values()) == ["A=y,B=q,N=3"]
    assert not lay_out(table, {"at.A": "x", "at.B": "q"}).cells
    assert lay_out(table, {"x": "?", "y": "N", "at.A": "?", "from.N": "?", "to.N": "2"}) == lay_out(table, {})


def test_keys_may_lack_a_field_or_have_none():
    table = KeyTable(["N=1", "N=2", "N=1,cache=warm"])
    assert lay_out(table, {}).choices[0].options == ["warm", ABSENT]
    assert keys_of(lay_out(table, {})) == {(0, 0): "N=1", (0, 1): "N=2"}
    assert keys_of(lay_out(table, {"at.cache": "warm"})) == {(0, 0): "N=1,cache=warm"}
    assert keys_of(lay_out(KeyTable(["_"]), {})) == {(0, 0): "_"}
    assert not lay_out(KeyTable([]), {}).cells


def test_keys_are_listed_by_each_field_s_number():
    assert table_of(M=[128, 16], N=[100, 9]).in_order == ["M=16,N=9", "M=16,N=100", "M=128,N=9", "M=128,N=100"]


def test_long_axes_are_banded_and_zooming_reaches_any_key():
    table, query = table_of(M=range(1, 301), N=range(1, 41)), {"x": "M", "y": "N"}
    shown = lay_out(table, query)
    assert len(shown.cells) == 16 * 16
    assert sum(cell.count for cell in shown.cells.values()) == 300 * 40
    for (row, column), cell in shown.cells.items():
        for axis, band in ((shown.x, shown.x.bands[column]), (shown.y, shown.y.bands[row])):
            assert int(band.first) <= int(parse_key(cell.key)[axis.name]) <= int(band.last)
    for _ in range(2):
        for axis, wanted in ((shown.x, 123), (shown.y, 37)):
            band = next(band for band in axis.bands if int(band.last) >= wanted)
            query |= {f"from.{axis.name}": band.first, f"to.{axis.name}": band.last}
        shown = lay_out(table, query)
    assert "M=123,N=37" in keys_of(shown).values()
    assert {cell.count for cell in shown.cells.values()} == {1}


def test_marks_tell_all_winners_apart_without_colour():
    few = legend_of(["lib", "tile[B=2]", "tile[B=1]", "tile[B=2]"])
    assert {name: (entry.mark, entry.colour) for name, entry in few.items()} == {
        "tile[B=2]": ("A1", 0),
        "lib": ("B", 1),
        "tile[B=1]": ("A2", 2),
    }
    many = legend_of(f"t{tunable}[B={size}]" for tunable in range(60) for size in range(3))
    assert len({entry.mark for entry in many.values()}) == 180
    assert many["t1[B=0]"].colour == many["t1[B=2]"].colour != many["t0[B=0]"].colour
