import numpy as np
import pandas as pd
import pytest

from tbio.data.survival import parse_survival
from tbio.errors import InputError
from tbio.io.cohort import load_cohort


def parse_events(events, times=("5", "7", "9"), heading="status", label=None):
    return parse_survival(pd.Series(times, name="days"), pd.Series(events, name=heading), label)


@pytest.mark.parametrize(
    "coding",
    [
        (0, 1),
        (1.0, 2.0),
        ("1", "2"),
        (False, True),
        ("No", "YES"),
        ("living", "deceased"),
        ("Alive", "Dead of disease"),
        ("0:LIVING", "1:DECEASED"),
        ("living_norecurrence", "deceased_or_recurrence"),
        ("0:DiseaseFree", "1:Recurred/Progressed"),
        ("no relapse", "relapse"),
        ("relapse-free", "relapsed"),
        ("censored", "event"),
    ],
)
def test_event_codings_are_recognized(coding):
    assert parse_events([coding[1], coding[0], coding[1]]).event.tolist() == [1, 0, 1]


def test_survival_is_missing_unless_time_and_event_are_known():
    survival = parse_events(
        ["dead", "[Not Available]", "dead", "alive"], ["1,5", "2", None, "3 000"]
    )
    np.testing.assert_array_equal(survival.time, [1.5, np.nan, np.nan, 3000])
    np.testing.assert_array_equal(survival.event, [1, np.nan, np.nan, 0])


def test_event_label_selects_the_event_value():
    assert parse_events(["0", "1", "0"], heading="censored", label=0).event.tolist() == [1, 0, 1]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([0, 1, 2],), "unclear which are events"),
        ((["alive with recurrence", "dead", "dead"],), "unclear which are events"),
        (([0, 1, 1], [1, 2, 3], "censored"), "unclear which are events"),
        (([0, 0, 0],), "No sample has both"),
        (([0, 1, 1], ["3", "-1", "4 months"]), "unlike '-1', '4 months'"),
        (([0, 1, 1], ["30", "1,200", "4"]), "decimals or thousands"),
        (([0, 1, 1], ["30", "1.200", "4"]), "decimals or thousands"),
        ((["alive", "alive", "dead"], [None, None, "4"]), "last follow-up"),
    ],
)
def test_invalid_survival_columns_are_rejected(arguments, message):
    with pytest.raises(InputError, match=message):
        parse_events(*arguments)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"time": "days"}, "both `time=COLUMN` and `event"),
        (
            {"time": "days", "event": "status", "patient": "who"},
            "s.csv: The samples of 'p1' differ",
        ),
        ({"covariates": ["days", "CLASS"]}, "'class' is the label"),
    ],
)
def test_load_cohort_validates_survival_and_covariate_columns(write_file, settings, message):
    matrix = write_file("m.csv", "gene,s1,s2,s3\nA,1.5,2.5,3.5\nB,2.5,1.5,0.5\n")
    sheet = write_file("s.csv", "id,class,who,days,status\ns1,a,p1,5,1\ns2,b,p1,6,1\ns3,a,p2,7,0\n")
    with pytest.raises(InputError, match=message):
        load_cohort(matrix, "class", samples=sheet, **settings)
