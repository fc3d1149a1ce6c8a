import base64
from decimal import Decimal

import pytest

from mantlet.dlp.walk import walk


def hide(value, field):
    return value.replace("private", "hidden") if type(value) is str else value


def visited(data):
    seen = []
    walk({"structuredContent": data}, lambda value, field: seen.append((value, field)) or value)
    return seen


def resource(data):
    blob = base64.b64encode(data).decode()
    return {"type": "resource", "resource": {"uri": "a:b", "mimeType": "image/png", "blob": blob}}


@pytest.mark.parametrize("place", ["content", "structuredContent"])
@pytest.mark.parametrize(
    ("mark", "encoding"),
    [("", "utf-8"), ("", "latin-1"), *(("\ufeff", f"utf-{it}") for it in (8, "16-le", "16-be"))],
)
def test_a_blob_of_text_is_visited_and_keeps_its_encoding(place, mark, encoding):
    def message(word):
        return {place: [resource(f"{mark}é {word}\r\n".encode(encoding))]}

    assert walk(message("private"), hide) == message("hidden")


def test_a_blob_that_is_not_base64_is_text():
    assert (
        walk({"contents": [{"blob": "a private b"}]}, hide)["contents"][0]["blob"] == "a hidden b"
    )


def test_images_sound_and_binary_blobs_are_left_alone():
    media = [{"type": kind, "data": "private0"} for kind in ("image", "audio")]
    message = {"content": [*media, resource(b"\x89PNG\x00\x01private")]}
    assert walk(message, hide) == message


@pytest.mark.parametrize("key", ["requestState", "nextCursor", "taskId", "progressToken"])
def test_a_handle_is_untouched_but_data_of_its_name_is_not(key):
    def message(word):
        return {key: "private", "_meta": {key: "private"}, "structuredContent": {key: word}}

    assert walk(message("private"), hide) == message("hidden")


@pytest.mark.parametrize(
    "shape",
    [
        lambda it: {"content": [{"type": "text", "text": it}]},
        lambda it: {"content": [{"type": "resource_link", "uri": it, "description": it}]},
        lambda it: {"messages": [{"role": "user", "content": {"type": "text", "text": it}}]},
        lambda it: {"error": {"code": 1, "message": it, "data": {"cursor": [it]}}},
        lambda it: {"inputRequests": {"private": {"params": {"message": it}}}},
        lambda it: {"structuredContent": {"type": "image", "data": it}},
        lambda it: {"structuredContent": {it: [{it: None}]}, "_meta": {it: True}},
    ],
)
def test_text_and_keys_are_replaced_in_a_copy(shape):
    message = shape("private")
    assert walk(message, hide) == shape("hidden")
    assert message == shape("private")


def test_keys_that_become_alike_keep_their_members():
    walked = walk({"arguments": {"a": 1, "b": 2}}, lambda it, _: "x" if it in ("a", "b") else it)
    assert walked == {"arguments": {"x": 1, "x (2)": 2}}


@pytest.mark.parametrize(
    "table",
    [
        {"columns": ["id", "ssn"], "rows": [[1, "x"]]},
        {"rows": [[1, "x"]], "fields": [{"name": "id"}, {"name": "ssn"}]},
        [["id", "ssn"], [1, "x"]],
        [{"id": 1, "ssn": ["x"]}],
    ],
)
def test_a_cell_is_visited_under_its_heading(table):
    assert {(1, "id"), ("x", "ssn")} <= set(visited(table))


def test_a_row_that_does_not_fit_its_headings_is_still_visited():
    assert ("x", "rows") in visited({"columns": ["a", "b"], "rows": [["x"]]})


def test_numbers_are_visited_and_keep_their_digits():
    data = {"n": [Decimal("1.10"), 10**30, True, None]}
    assert [it for it, field in visited(data) if field == "n"] == [Decimal("1.10"), 10**30]
    assert repr(walk({"arguments": data}, hide)) == repr({"arguments": data})
