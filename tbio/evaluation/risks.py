"""Predicted against observed risks: calibration curves and decision curves."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from scipy.special import betaincinv

from tbio.data.calibration import Floats
from tbio.kernels.statistics.survival import fit_kaplan_meier

_MIN_BINS, _MAX_BINS, _PATIENTS_PER_BIN = 3, 10, 20


@dataclass(frozen=True)
class RiskPredictions:
    """The predicted risk of an event by ``horizon``, and the follow-up, for each prediction.

    A class is an event at time 0. ``patient_count`` is less than the number of predictions if
    folds were repeated or patients have several samples.
    """

    risks: Floats
    times: Floats
    events: NDArray[np.bool_]
    horizon: float
    patient_count: int

    def estimate_observed_risks(self, members: NDArray[np.bool_]) -> Floats:
        """Return the Kaplan-Meier risk at ``horizon`` of each group ``members[groups, n]``."""
        events = self.events & (self.times <= self.horizon)
        times = self.times.clip(max=self.horizon)
        curves = fit_kaplan_meier(*map(torch.from_numpy, (members, times, events)))
        return np.asarray(1 - curves.survival[:, -1].numpy())

    def compute_calibration_curve(self) -> pd.DataFrame:
        """Return the ``predicted`` and ``observed`` risk in quantile bins of the predicted risk.

        ``low`` and ``high`` are a 95% Jeffreys interval, on the patients whose status is known.
        """
        bin_count = int(np.clip(self.patient_count // _PATIENTS_PER_BIN, _MIN_BINS, _MAX_BINS))
        bins = np.quantile(self.risks, np.arange(1, bin_count) / bin_count).searchsorted(self.risks)
        members = np.unique(bins)[:, None] == bins
        observed = self.estimate_observed_risks(members)
        is_known = self.events | (self.times >= self.horizon)
        counts = (members & is_known).sum(1) * self.patient_count / len(self.risks)
        shape = counts * observed + 0.5, counts * (1 - observed) + 0.5
        return pd.DataFrame(
            {
                "predicted": members @ self.risks / members.sum(1),
                "observed": observed,
                "low": np.minimum(betaincinv(*shape, 0.025), observed),
                "high": np.maximum(betaincinv(*shape, 0.975), observed),
            }
        )

    def compute_net_benefit(self, thresholds: Floats) -> pd.DataFrame:
        """Return the net benefit of treating by the ``model`` or ``all``, indexed by threshold."""
        members = self.risks >= np.r_[-np.inf, thresholds][:, None]
        observed, odds = self.estimate_observed_risks(members), thresholds / (1 - thresholds)
        benefits = {
            "model": members[1:].mean(1) * (observed[1:] - (1 - observed[1:]) * odds),
            "all": observed[0] - (1 - observed[0]) * odds,
        }
        return pd.DataFrame(benefits, index=thresholds)
