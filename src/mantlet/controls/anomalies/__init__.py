"""Notices when a caller stops behaving like itself."""

from mantlet.controls.anomalies.baseline import Baseline, describe
from mantlet.controls.anomalies.stage import SIGNALS, Anomalies, restore

__all__ = ["SIGNALS", "Anomalies", "Baseline", "describe", "restore"]
