"""Says what is and is not protected. Start reading at `examination.py`."""
