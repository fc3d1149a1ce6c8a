"""Records: looking up their attributes for the policy, and filtering lists of them."""

from mantlet.controls.records.lookup import Records

__all__ = ["Records"]
