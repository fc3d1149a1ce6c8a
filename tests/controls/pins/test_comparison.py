import asyncio
import difflib
import random
from contextlib import closing

import pytest

from mantlet.audit import AuditLog
from mantlet.cli import main
from mantlet.controls.pins import PinEntry, comparison, format
from mantlet.controls.pins.comparison import compare
from mantlet.controls.pins.review import PinReviewer, ServerOffer
from mantlet.controls.pins.rows import PinGroup
from mantlet.store import open_store


def changed(old, new, **more):
    before, after = ({"name": "a", "description": text} for text in (old, new))
    return PinEntry("", "s", "tool", "a", before, after | more)


@pytest.mark.parametrize(
    ("old", "new", "marks"),
    [
        (" Reads a file.", " Sends a file.", "[- Reads-]{+ Sends+} a file."),
        ("读取文件并返回内容。", "删除文件并返回内容。", "[-读取-]{+删除+}文件"),
        ("ファイルを読む。", "ファイルを消す。", "を[-読む-]{+消す+}。"),
        ("อ่านไฟล์นี้", "อ่านไฟล์นั้", "ไฟล์[-นี้-]{+นั้+}"),
    ],
)
def test_changes_far_apart_in_a_long_text_are_marked_and_the_rest_is_left_out(old, new, marks):
    filler = old * 1500
    [line] = format.marked_fields(changed(filler + old + filler + old, filler + new + filler + new))
    assert line.count(marks) == 2
    assert len(line) < 300


def test_both_texts_can_be_read_back_and_no_more_is_marked_than_by_difflib():
    rng = random.Random(21)
    for _ in range(500):
        old, new = (rng.choices("abc", k=rng.randrange(12)) for _ in range(2))
        runs = compare(old, new)
        for side, other in ((old, "+"), (new, "-")):
            assert [item for run in runs if run.sign != other for item in run.items] == side
        blocks = difflib.SequenceMatcher(None, old, new).get_matching_blocks()
        kept = sum(len(run.items) for run in runs if run.sign == " ")
        assert kept >= sum(block.size for block in blocks)


def test_the_work_is_bounded_and_past_the_bound_no_word_is_lost():
    class Counted(str):
        comparisons = 0

        def __eq__(self, other):
            Counted.comparisons += 1
            return str.__eq__(self, other)

        __hash__ = None

    rng = random.Random(21)
    old, new = ([Counted(word) for word in [end, *rng.choices("ab", k=3000), end]] for end in "xy")
    runs = compare(old, new)
    assert Counted.comparisons < (comparison.STEPS_PER_WORD + 1) * 6004
    assert runs == [("-", old), ("+", new)]


def test_the_marked_lines_are_those_of_the_whole_difference():
    entry = changed("Reads a file.", "Sends a file.", extra={"b": [1, 2]}, title="New")
    lines = list(format.marked_lines(entry))
    plain = [sign + "".join(run.text for run in runs) for sign, runs in lines]
    assert ["--- pinned", "+++ offered", "@@ -1,4 +1,11 @@", *plain] == format.difference(entry)
    assert [run.text for run in lines[1][1] if run.sign != " "] == ["Reads"]


def test_every_form_of_pins_diff_marks_the_word(state_folder, capsys):
    async def offer(store):
        for verb in ("reads", "sends"):
            tools = {"a": {"name": "a", "description": f"It {verb} a file." + " More." * 3000}}
            reviewer = PinReviewer(store, await AuditLog.open(store), ["s"])
            await reviewer.withheld(ServerOffer(PinGroup("scope", "s", "tool"), tools, True))

    with closing(open_store(str(state_folder))) as store:
        asyncio.run(offer(store))
    for words in ([], ["s/a"], ["--full"]):
        assert main(["pins", "diff", *words]) == 0
        assert '"It[- reads-]{+ sends+} a file.' in capsys.readouterr().out
