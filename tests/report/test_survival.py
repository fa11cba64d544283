import numpy as np
import pandas as pd

from tbio.report.survival import plot_risk_groups
from tbio.studies.prognosis import MEDIAN_GROUPS


def test_long_survival_curve_is_downsampled():
    time = np.arange(1.0, 5001)
    curve = pd.DataFrame({"time": time, "survival": np.exp(-time / 3000), "censored": time == 2002})
    curve = curve.assign(group=MEDIAN_GROUPS[0], at_risk=5001 - time, lower=0, upper=1)
    (line,) = plot_risk_groups(curve, "days").axes[0].lines
    x, y = line.get_data()
    assert len(x) < 500
    assert x[-1] == 5000
    np.testing.assert_allclose(y, np.exp(-x / 3000))
    np.testing.assert_allclose(x[line.get_markevery()], [2002], atol=15)
    assert "5000 patients" in line.get_label()
