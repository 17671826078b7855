"""Group labels in the forms that people hold them in."""

import datetime as dt
from zoneinfo import ZoneInfo

import dask.array as da
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from rowscale import gram, lstsq

from .support import INTEGERS, values

NAMES = np.array(["pear", "a long name, longer than a word", "fig", "a long name, longer"])
DAYS = np.array(["2020-03-01", "1999-01-01", "2020-01-01", "1960-01-01"], "M8[ns]")
SIZES = ["low", "unused", "mid", "high"]


def dictionary(labels, levels, ordered=False):
    levels = ["never", *map(str, levels)]
    codes = [None if x is None else levels.index(x) for x in labels]
    return pa.DictionaryArray.from_arrays(pa.array(codes, pa.int8()), levels, ordered=ordered)


def totals(groups):
    """Each label with the sum of its rows' bits: 1 for the first row, 2 for the second."""
    n = len(groups)
    result = gram(np.ones(n), None, 2.0 ** np.arange(n), groups=groups)
    return list(zip(result.groups, result.weight_sum, strict=True))


@pytest.mark.parametrize(
    ("labels", "convert"),
    [
        *((np.array([70, -3, 5, 0]).astype(x), np.array) for x in [*INTEGERS[1:], "f2", "g"]),
        (np.array([2**62, 2**62 + 1, -(2**63), 7]), list),
        (np.array([0.0, 2.5, -0.0, np.inf]), np.array),
        (np.array([True, False, True, True]), pd.Series),
        (np.array([9, 8, 7, 6]), lambda x: pd.Series(x, dtype="Int8")),
        (np.array([9, 8, 7, 6]), lambda x: x[:, None]),
        (np.array([9, 8, 7, 6]), da.from_array),
        (np.array([9, 8, 7, 6]), pl.Series),
        *((DAYS, convert) for convert in (np.array, pd.Series, pl.Series)),
        *((NAMES, convert) for convert in (np.array, list, pd.Series, pd.Index, pd.DataFrame)),
        *((NAMES.astype(dtype), np.array) for dtype in ("S", "O", "T")),
        (NAMES, lambda x: pd.Categorical(x, ["unused", *NAMES])),
        (NAMES, lambda x: pd.Series(x, dtype="string[pyarrow]")),
        *((NAMES, convert) for convert in (pl.Series, pl.DataFrame)),
        (NAMES, lambda x: pl.Series(x).cast(pl.Categorical)),
        (NAMES, lambda x: pl.Series(x).cast(pl.Enum(["unused", *sorted(NAMES)]))),
        *((x, pa.array) for x in (NAMES, DAYS, np.array([9, 8, 7, 6]))),
        (NAMES, lambda x: pa.table({"name": x})),
        (NAMES, lambda x: dictionary(x, NAMES)),
        (
            NAMES,
            lambda x: pa.chunked_array(
                [dictionary(x[:9], NAMES), dictionary(x[9:], NAMES[::-1])]
            ),
        ),
        (NAMES, lambda x: pd.Series(pd.arrays.ArrowExtensionArray(dictionary(x, NAMES)))),
        (NAMES, lambda x: pd.Series(x, ["device", "factorize", "columns", *range(57)])),
        *(
            (np.array(x, "i1"), np.array)
            for x in ([-128, -127, -100, -120], [127, 100, 126, 99])
        ),
        (np.array([2**64 - 1, 2**64 - 3, 2**64 - 2, 2**64 - 1], "u8"), np.array),
    ],
)
def test_labels_in_any_form(labels, convert):
    X, groups = values((60, 2)), labels[np.arange(60) ** 3 % 7 % 3 + np.arange(60) % 2]
    distinct, codes = np.unique(groups, return_inverse=True)
    result = gram(X, groups=convert(groups))
    assert result.groups.tolist() == distinct.tolist()
    assert_allclose(result.XtX, [X[codes == k].T @ X[codes == k] for k in range(len(distinct))])


@pytest.mark.parametrize("dtype", ["i8", "U12"])
def test_many_distinct_labels(dtype):
    groups = (np.random.default_rng(0).integers(200_000, size=150_000) << 20).astype(dtype)
    result, (labels, counts) = gram(np.ones(150_000), groups=groups), np.unique_counts(groups)
    assert_array_equal(result.groups, np.sort(labels))
    assert_array_equal(result.XtX[:, 0, 0], counts[labels.argsort()])


@pytest.mark.parametrize(
    "groups",
    [
        [1, None, 2],
        ["a", float("nan"), "b"],
        np.array([1, np.nan, 2]),
        np.array(["2020", "NaT", "2021"], "M8[D]"),
        np.array(["a", np.nan, "b"], np.dtypes.StringDType(na_object=np.nan)),
        np.ma.array([1, 2, 3], mask=[0, 1, 0]),
        pd.Series(["a", pd.NA, "b"], dtype=object),
        pd.Series([1, None, 2], dtype="Int64"),
        pd.Categorical(["a", None, "b"]),
        pl.Series(["a", None, "b"]),
        pa.array(["a", None, "c"]).dictionary_encode(),
        pa.DictionaryArray.from_arrays([0, 1, 2], ["a", None, "c"]),
        pa.DictionaryArray.from_arrays([0, 1, 2], [5, None, 7]),
        pa.chunked_array([[1.0], [np.nan, 2]]),
        pd.MultiIndex.from_arrays([["a", "a", "b"], [1, np.nan, 2]]),
        pd.DataFrame({"a": [1, 1, 1], "b": ["u", None, "v"]}),
        pl.DataFrame({"a": [1, 1, 1], "b": [1, np.nan, 2.0]}, strict=False),
        pl.Series([{"a": 1, "b": 2}, {"a": 1, "b": None}, {"a": 1, "b": 2}]),
        pa.table({"a": [1, 1, 1], "b": ["u", None, "v"]}),
        [("a", 1), ("a", float("nan")), ("b", 2)],
        np.ma.array([(1, 2)] * 3, "i8,i8", mask=[(0, 0), (0, 1), (0, 0)]),
    ],
)
def test_a_missing_label_is_refused(groups):
    with pytest.raises(ValueError, match="groups has a missing value at position 1"):
        gram(np.ones(3), groups=groups)


@pytest.mark.parametrize(
    "convert",
    [
        lambda x: pd.Categorical(x, SIZES, ordered=True),
        lambda x: pd.CategoricalIndex(x, SIZES, ordered=True),
        lambda x: pl.Series(x, dtype=pl.Enum(SIZES)),
        lambda x: dictionary(x, SIZES, ordered=True),
        lambda x: pa.chunked_array(
            [dictionary(x[:2], ["low", "high"], True), dictionary(x[2:], SIZES, True)]
        ),
    ],
)
def test_ordered_labels_keep_their_order(convert):
    groups = convert(["high", "low", "mid", "low"])
    assert totals(groups) == [("low", 2 + 8), ("mid", 4), ("high", 1)]


def test_orders_that_conflict_are_refused():
    chunks = [dictionary(["low"], order, True) for order in (SIZES, SIZES[::-1])]
    with pytest.raises(ValueError, match="ordered levels conflict"):
        totals(pa.chunked_array(chunks))


@pytest.mark.parametrize("convert", [pd.Series, pl.Series, pa.array])
@pytest.mark.parametrize("zone", ["Asia/Tokyo", "Europe/Berlin"])
@pytest.mark.parametrize("step", ["1h", "1ns"])
def test_times_keep_their_zone(convert, zone, step):
    """In Berlin, the clocks show 2:30 twice that night."""
    times = pd.date_range("2024-10-27 00:30", periods=2, freq=step, tz="UTC", unit="ns")
    (first, first_rows), (second, second_rows) = totals(
        convert(pd.Series(times.tz_convert(zone)[[1, 0, 1]]))
    )
    assert (first_rows, second_rows) == (2, 1 + 4)
    assert [pd.Timestamp(x).tz_convert("UTC") for x in (first, second)] == list(times)
    assert first.utcoffset() == dt.datetime(2024, 10, 26, tzinfo=ZoneInfo(zone)).utcoffset()


@pytest.mark.parametrize(
    "convert",
    [
        pd.DataFrame,
        pd.MultiIndex.from_frame,
        pl.from_pandas,
        lambda frame: pl.from_pandas(frame).to_struct(),
        pa.table,
        lambda frame: pd.MultiIndex.from_frame(frame, names=[*range(frame.shape[1])][::-1]),
        lambda frame: frame.to_records(index=False),
        lambda frame: list(frame.itertuples(index=False, name=None)),
    ],
)
def test_several_keys_give_tuples(convert):
    days = pd.to_datetime(["2021-01-01", "2020-01-01"]).as_unit("ns")
    frame = pd.DataFrame(
        {"shop": list("babab"), "till": [2, 10, 2, 9, 1], "day": days[[0, 0, 1, 1, 0]]}
    )
    assert totals(convert(frame[["shop", "till"]])) == [
        (("a", 9), 8),
        (("a", 10), 2),
        (("b", 1), 16),
        (("b", 2), 1 + 4),
    ]
    assert totals(convert(frame))[3:] == [(("b", 2, days[1]), 4), (("b", 2, days[0]), 1)]


def test_an_ordered_key_among_several():
    size = pd.Categorical(["high", "low", "high"], SIZES, ordered=True)
    frame = pd.DataFrame({"size": size, "n": [2, 3, 1]})
    assert totals(frame) == [(("low", 3), 2), (("high", 1), 4), (("high", 2), 1)]
    assert totals(frame[:0]) == []


def test_equal_indexes_of_different_dtypes_match():
    x, nullable = pd.Series([1.0, 2, 4]), pd.Index([0, 1, 2], "Int64")
    fit = lstsq(x, (2 * x).set_axis(nullable), groups=pd.Series(0, nullable))
    assert_allclose(fit.coef, [[2]])
    with pytest.raises(ValueError, match="index of y differs"):
        lstsq(x, x.set_axis(nullable[::-1]))


LONG = [2**60 + 1, 2**60, 2**60 + 1]
MONTHS = pd.Series(pd.PeriodIndex(["2020-02", "2020-01", "2020-02"], freq="M"))


@pytest.mark.parametrize(
    ("groups", "first"),
    [
        (pl.Series([2**63 + 1, 5, 2**63 + 1], dtype=pl.Int128), 5),
        (pa.DictionaryArray.from_arrays([0, 1, 0], [*LONG[:2], None]), 2**60),
        (
            pa.chunked_array([pa.DictionaryArray.from_arrays([0], [x, None]) for x in LONG]),
            2**60,
        ),
        (pl.Series([2, 1, 2]).cast(pl.Time), dt.time()),
        (pa.array([2, 1, 2], pa.time64("ns")), dt.time()),
        (pa.array(MONTHS), MONTHS[1]),
        (pa.RunEndEncodedArray.from_arrays([1, 2, 3], LONG), 2**60),
        (pd.Series(pd.arrays.ArrowExtensionArray(pa.array([*"bab"], pa.string_view()))), "a"),
        (pd.DataFrame({"a": np.float16([2, 1, 2]), "b": 0}), (1, 0)),
    ],
)
def test_labels_that_a_conversion_would_spoil(groups, first):
    (label, rows), (_, others) = totals(groups)
    assert (label, rows, others) == (first, 2, 1 + 4)
