"""Splits the names that people give to variables and arguments."""

import re


def words_in(name: str) -> str:
    """`outputFilePath`, `OUTPUT_FILE_PATH` and `--output-file-path` give "output file path"."""
    return " ".join(re.findall(r"[A-Z]+s?(?![a-z])|[A-Z]?[a-z]+", name)).lower()
