"""The checks on every call and result, in order. Start reading at `pipeline.py`."""

from mantlet.pipeline.pipeline import Pipeline
from mantlet.pipeline.refusal import refusal

__all__ = ["Pipeline", "refusal"]
