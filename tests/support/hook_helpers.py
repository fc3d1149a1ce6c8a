"""The helpers that a test's hooks started."""

from pathlib import Path


def end_helpers(state_folder):
    """Each ends by itself within seconds, once its socket is gone."""
    for address in Path(state_folder).glob("helpers/*.sock"):
        address.unlink(missing_ok=True)


def helper_ids(state_folder):
    """The process that was last started for each config."""
    return [int(lock.read_text()) for lock in Path(state_folder).glob("helpers/*.lock")]
