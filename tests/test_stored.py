"""A pickled summary is a stored format. The files in `data` are never made anew."""

import datetime as dt
import io
import pickle
from decimal import Decimal
from uuid import UUID
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from rowscale import Summary, lstsq, summarize

from .support import ROOT

SIZES = pd.CategoricalDtype(["S", "M", "L"], ordered=True)
ROWS = pd.DataFrame(
    {
        "price": np.float32([1, 2, 4, 3, 5, 9, 2, 7]),
        "time": 1_700_000_000 + 60 * np.array([0, 1, 3, 7, 2, 4, 5, 9]),
        "sold": [9.0, 7, 4, 6, 3, 1, 8, 2],
        "size": pd.Categorical([*"LSLSLSLS"], dtype=SIZES),
        "month": pd.Period("2024-01"),
    }
)
X, y, WEIGHTS = ROWS[["price", "time"]], ROWS["sold"], np.arange(1, 9)
REPLICATES = np.column_stack([WEIGHTS, [2, 2, -0.25, 2, 2, 2, 2, 2]])


def summaries():
    return {
        "single": summarize(X.to_numpy(), y, WEIGHTS),
        "grouped": summarize(X, y, WEIGHTS, groups=ROWS[["size", "month"]]),
        "levels": summarize(ROWS[["price", "size"]], y, WEIGHTS),
        "replicates": summarize(X, ROWS[["sold"]], REPLICATES),
    }


class OnlyNumPyAndOurClass(pickle.Unpickler):
    def find_class(self, module, name):
        assert module.split(".")[0] == "numpy" or (module, name) == ("rowscale", "Summary")
        return super().find_class(module, name)


def reopened(value):
    return OnlyNumPyAndOurClass(io.BytesIO(pickle.dumps(value))).load()


def by_numpy(w):
    design = np.column_stack([np.ones(8), X - [0, 1_700_000_000]])
    return np.linalg.solve(design.T * w @ design, design.T * w @ y)[1:]


@pytest.mark.parametrize("version", [1, "today"])
def test_stored_summaries_open_solve_and_add(version):
    path = ROOT / f"tests/data/summaries-{version}.pickle"
    stored = reopened(summaries()) if version == "today" else pickle.loads(path.read_bytes())
    expected = {
        "single": by_numpy(WEIGHTS),
        "grouped": [by_numpy(WEIGHTS * (ROWS["size"] == x).to_numpy()) for x in "SL"],
        "levels": lstsq(
            pd.get_dummies(ROWS[["price", "size"]]), y, WEIGHTS, fit_intercept=True
        ).coef,
        "replicates": np.array([by_numpy(w) for w in REPLICATES.T])[..., None],
    }
    for name, fresh in summaries().items():
        for summary in stored[name], stored[name] + fresh:
            assert_allclose(summary.lstsq(fit_intercept=True).coef, expected[name], 1e-10)
            assert summary.columns == fresh.columns
        assert np.array_equal(stored[name].n_rows, fresh.n_rows)
    later = summarize(
        X, y, groups=ROWS.assign(size=ROWS["size"].where(y < 0, "M"))[["size", "month"]]
    )
    assert (stored["grouped"] + later).groups.tolist() == [
        (x, pd.Period("2024-01")) for x in "SML"
    ]


@pytest.mark.parametrize(
    "label",
    [
        "text",
        np.datetime64("2024-01-01T00:00:00.000000001"),
        dt.date(2024, 1, 2),
        dt.time(3, 4),
        dt.timedelta(-1, 2, 3),
        dt.datetime(2024, 1, 2, 3),
        dt.datetime(2024, 10, 27, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Berlin")),
        pd.Timestamp("2024-01-01 00:00:00.000000001", tz="Asia/Tokyo"),
        pd.Timestamp("2024-01-01 00:00+05:30"),
        pd.Timestamp("2024-01-01"),
        pd.Timedelta(1),
        pd.Period("2024Q1"),
        pd.Interval(0, 1.5),
        Decimal("1.10"),
        UUID(int=5),
        ("a", dt.date(2024, 1, 2)),
    ],
    ids=repr,
)
def test_labels_and_names_are_stored_as_builtins(label):
    labels = np.fromiter([label], object)
    frame = pd.DataFrame([[1]], columns=pd.Index(labels, object, tupleize_cols=False))
    summary = summarize(frame, groups=labels)
    stored = reopened(summary)
    for copy in stored.groups[0], stored.columns[0]:
        assert (type(copy), str(copy)) == (type(label), str(label))
    assert (stored + summary).n_rows.tolist() == [2]


def test_a_later_format_is_refused():
    state = summarize([1]).__getstate__() | {"version": 2}
    with pytest.raises(ValueError, match=r"format 2.*upgrade"):
        Summary.__new__(Summary).__setstate__(state)
