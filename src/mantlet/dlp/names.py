"""Finds people's names and places in English text, through Presidio (the `names` extra).

Nothing here uses the network. Presidio's own loader downloads a missing model and its e-mail
check fetches a suffix list, so we load the model ourselves and run the one recogniser we need.
"""

import importlib
import re
import threading
from collections.abc import Collection, Iterator
from functools import cache
from typing import Any

from mantlet.model import SetupError

_KINDS = {"PERSON": "name", "LOCATION": "place"}
_MODELS = ("en_core_web_lg", "en_core_web_md", "en_core_web_sm")
"""The first that is installed is taken."""
_UNUSED_STEPS = ("tagger", "parser", "attribute_ruler", "lemmatizer")
_HOW_TO_GET_A_MODEL = f"`python -m spacy download {_MODELS[0]}`"

_CHUNK = 10_000
_OVERLAP = 200
"""A name that one chunk's end cuts stands whole in the next."""
_UNREADABLE = re.compile(r"[\ud800-\udfff]|\S{200,}")
"""spaCy fails on a lone surrogate, and takes quadratic time over a long run without spaces."""
_PUNCTUATION = re.compile(r"[\W_]")

_lock = threading.Lock()  # a spaCy pipeline changes its vocabulary as it reads


def load() -> None:
    """Load the model now, so that a missing one stops the start and not a call."""
    with _lock:
        _presidio()


def find_names(text: str, kinds: Collection[str]) -> list[tuple[str, int, int]]:
    """The kind, start and end of each "name" and "place" in `kinds`: in order, without overlap."""
    entities = [entity for entity, kind in _KINDS.items() if kind in kinds]
    if not entities or not any(map(str.isalpha, text)):
        return []
    readable = _UNREADABLE.sub(lambda run: _PUNCTUATION.sub(" ", run[0]), text)
    found = [
        (offset + start, offset + end, kind)
        for offset, chunk in _chunks(readable)
        for kind, start, end in _recognised(chunk, entities)
    ]
    merged: list[tuple[str, int, int]] = []
    for start, end, kind in sorted(found):
        if not merged or start >= merged[-1][2]:
            merged.append((kind, start, end))
        elif end > merged[-1][2]:
            merged[-1] = (*merged[-1][:2], end)
    return merged


def _chunks(text: str) -> Iterator[tuple[int, str]]:
    start = 0
    while len(text) - start > _CHUNK:
        end = _word_start(text, start + _CHUNK)
        yield start, text[start:end]
        start = _word_start(text, end - _OVERLAP)
    yield start, text[start:]


def _word_start(text: str, position: int) -> int:
    return max(text.rfind(space, position - _OVERLAP, position) for space in " \n") + 1 or position


def _recognised(chunk: str, entities: list[str]) -> list[tuple[str, int, int]]:
    with _lock:
        engine, recogniser = _presidio()
        # Outside a zone, the vocabulary would keep every private word that it ever met.
        with engine.get_nlp("en").memory_zone():
            results = recogniser.analyze(chunk, entities, engine.process_text(chunk, "en"))
            return [(_KINDS[result.entity_type], result.start, result.end) for result in results]


@cache
def _presidio() -> tuple[Any, Any]:
    try:
        spacy = importlib.import_module("spacy")
        engines = importlib.import_module("presidio_analyzer.nlp_engine")
        recognisers = importlib.import_module("presidio_analyzer.predefined_recognizers")
    except ImportError as error:
        raise SetupError(
            f"Finding names and places needs the `names` extra ({error}). Run "
            f"`pip install 'mantlet[names]'`, then get a spaCy model: {_HOW_TO_GET_A_MODEL}."
        ) from None
    model = next(filter(spacy.util.is_package, _MODELS), None)
    if model is None:
        raise SetupError(
            f"The `names` extra needs a spaCy model, one of {', '.join(_MODELS)}. "
            f"Mantlet downloads none: run {_HOW_TO_GET_A_MODEL}."
        )
    try:
        pipeline = spacy.load(model, exclude=_UNUSED_STEPS)
    except (OSError, ValueError, ImportError) as error:
        raise SetupError(
            f"The spaCy model {model} does not load ({error}). "
            f"Run `python -m spacy download {model}`."
        ) from None
    # Presidio logs a warning for each label that it has no entity for.
    others = set(pipeline.get_pipe("ner").labels) - {"PERSON", "GPE", "LOC"}
    settings = engines.NerModelConfiguration(labels_to_ignore=sorted(others))
    engine = engines.SpacyNlpEngine(ner_model_configuration=settings)
    engine.nlp = {"en": pipeline}
    return engine, recognisers.SpacyRecognizer(supported_entities=list(_KINDS))
