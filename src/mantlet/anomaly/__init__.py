"""Notices when a caller stops behaving like itself."""

from mantlet.anomaly.baseline import Baseline, describe
from mantlet.anomaly.watching import SIGNALS, Anomalies, restore

__all__ = ["SIGNALS", "Anomalies", "Baseline", "describe", "restore"]
