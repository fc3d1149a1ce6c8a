"""Notices when a caller stops behaving like itself. Start at `stage.py`."""

from mantlet.controls.anomalies.baseline import Baseline, describe
from mantlet.controls.anomalies.stage import SIGNALS, AnomaliesStage, restore, supposed

__all__ = ["SIGNALS", "AnomaliesStage", "Baseline", "describe", "restore", "supposed"]
