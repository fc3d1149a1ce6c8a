"""Values, figures and files, as they come back from a real sandbox."""

import pytest

from mantlet import Refused
from mantlet.sandbox import Sandbox
from tests.support.programs import require

pytestmark = pytest.mark.slow

ROOMY = {"timeout_seconds": 50, "cpu_seconds": 50, "cpu_cores": 2, "workers": 1}


@pytest.fixture(scope="module")
def box():
    require("bwrap")
    with Sandbox("namespace", **ROOMY, files_mb=1, disk_mb=16).blocking() as box:
        yield box


def test_the_last_value_is_shown_apart_from_what_is_printed(box):
    for code, value in {
        "x = 2\nx * 3  # six; not hidden": "6",
        "'é;'": "'é;'",
        "'é' ;  # hidden": None,
        "(1 +\n 2\n);": None,
        "None": None,
        "if True: 1": None,
        "": None,
        "a = [(1,), {2: {3}}, (), b'']; a.append(a); a": "[(1,), {2: {3}}, (), b'', [...]]",
        "class A:\n def __repr__(self): {}[0]\nA()": "<a A that cannot be shown: KeyError>",
        "import asyncio\nawait asyncio.sleep(0, 5)": "5",
        "asyncio.run(asyncio.sleep(0, 1)) + await asyncio.sleep(0, 2)": "3",
        "(n for n in [1]) and 1": "1",
    }.items():
        run = box.run_python(code, session="values")
        assert (run.value, run.stdout, run.stderr, run.exit_code) == (value, "", "", 0), code
    run = box.run_python("print(1); display('a', 2); ['x' * 1000] * 10**6")
    assert (run.stdout, run.limit, len(run.value) <= 16_000) == ("1\n'a'\n2\n", None, True)
    assert run.value.endswith("cut off)")


def test_files_go_in_and_only_changed_ones_come_back(box):
    def python(code, **files):
        return box.run_python(code, session="s", files=files)

    given = {"d/é a.txt": "é", "b": bytes(range(256)) * 999, "m.py": "X = 1", "empty": ""}
    run = python("import m; open('d/é a.txt').read(), len(open('b', 'rb').read()), m.X", **given)
    assert (run.value, run.files, run.notes) == ("('é', 255744, 1)", {}, [])
    for n in range(10):  # of one size, and often within one tick of the clock
        assert python(f"open('n', 'w').write('{n}')").files == {"n": b"%d" % n}
    python("import os; os.chdir('d'); os.mkfifo('../fifo'); os.symlink('b', '../link')")
    run = python("open('../link').read(), os.path.getsize('../b')", link="a", fifo="b")
    assert run.value == "('a', 255744)"
    for command, made in [("sleep 0.1; mkdir d; sleep 0.1", {}), ("touch d/a", {"d/a": b""})]:
        assert box.run_shell(command, session="empty").files == made
    assert box.run_shell("cp a b; exit 1", files={"a": "1"}).files == {"b": b"1"}
    assert box.run_data_transform("result = open('a', 'w').write('a')", None).files == {}

    python("open('../full', 'wb').write(bytes(9 << 20))")
    for files, words in [
        ({"fine": "", "d": "a folder"}, "'d' could not be put .*directory"),
        ({"more": bytes(9 << 20), "after": "a"}, "'more' could not be put .*space"),
    ]:
        with pytest.raises(Refused, match=words):
            python("m.X = 2", **files)
    assert python("m.X").value == "1"


def test_what_cannot_come_back_is_named(box):
    run = box.run_python("""
import os
os.mkfifo("fifo"); os.symlink("/usr/bin/env", "link"); os.symlink("/usr", "folder")
os.mkdir("__pycache__"); os.mkdir("z")
for name in ("ok", "fake.png", "a\\nb", "a\\\\b", b"\\xff", ".hidden", "__pycache__/c", "closed"):
    open(name, "w").close()
os.chmod("closed", 0)
open("sparse", "w").truncate(1 << 40)
""")
    assert (run.exit_code, list(run.files), run.images) == (0, ["fake.png", "ok"], [])
    said = " ".join(run.notes)
    for name in (
        "fifo",
        "link",
        "folder",
        "a\\nb",
        "a\\\\b",
        "\\udcff",
        "closed",
        "sparse",
        "fake.png",
    ):
        assert f"'{name}'" in said
    run = box.run_python("for n in range(3000): open(str(n), 'w').close()")
    assert (len(run.files), run.notes[0][-14:]) == (100, "and 2895 more.")
    run = box.run_python("for n in range(10_001): open(f'.{n}', 'w').close()")
    assert "too many files" in run.notes[0]


def test_a_granted_folder_is_not_taken_for_output(tmp_path):
    tmp_path.chmod(0o755)
    with Sandbox("namespace", **ROOMY, inputs=[tmp_path]).blocking() as box:
        (tmp_path / "late").write_text("a")
        run = box.run_shell(f"cat {tmp_path}/late")
    assert (run.stdout, run.files, run.notes) == ("a", {}, [])


def test_tables_and_figures():
    python = require("python", environment="pandas")
    with Sandbox("namespace", **ROOMY, python=python, memory_mb=768).blocking() as box:
        start = "import pandas as pd, matplotlib.pyplot as plt, PIL.Image\n"
        start += "plt.rcParams['figure.figsize'] = 1, 1\n"
        start += "pd.DataFrame({f'column{n}': range(100_000) for n in range(12)})"
        table = box.run_python(start, session="s").value
        assert table.splitlines()[0].split() == [f"column{n}" for n in range(12)]
        assert len(table.splitlines()) < 30
        assert table.endswith("[100000 rows x 12 columns]")
        texts = [
            "x" * 50 + " ana@corp.example.org and so on",
            "x" * 52 + " 1234 5678 9012 and",
            "a\n",
        ]
        table = box.run_python(f"pd.DataFrame({{'a': {texts} + [None]}})", session="s").value
        assert [line.split(maxsplit=1)[1].lstrip("x ") for line in table.splitlines()[1:4]] == [
            "ana@corp.example.org ...",
            "1234 5678 9012 ...",
            "a\\n",
        ]
        for code, names in {
            "plt.plot([1]); plt.show(); plt.plot([2, 1]); plt.show()": [None, None],
            "plt.plot([1]);": [None],
            "1": [],
            "plt.figure();": [],
            "fig, ax = plt.subplots(); display(fig); plt.show(); fig": [None],
            "fig": [None],
            "display(fig); ax.plot([1, 2]); fig": [None, None],
            "plt.plot([1]); plt.savefig('a', dpi=50); plt.show()": ["a.png"],
            "plt.plot([1]); plt.show(); plt.savefig('b.png', dpi=50)": ["b.png"],
            "plt.plot([1]); plt.savefig('c.pdf')": [None],
            "plt.switch_backend('svg'); plt.plot([1]); plt.show(); plt.close()": [None],
            "image = PIL.Image.new('RGB', (9, 9)); image": [None],
            "image.save('d.png'); image.save('e.jpg'); image": ["d.png", "e.jpg"],
        }.items():
            run = box.run_python(code, session="s")
            assert ([image.name for image in run.images], run.stderr, run.notes) == (names, "", [])
        assert [image.media_type for image in run.images] == ["image/png", "image/jpeg"]
        assert box.run_shell("cmp a.png b.png", session="s").exit_code == 0
        run = box.run_python("for n in range(1, 30): display(image.resize((n, n)))", session="s")
        assert (len(run.images), run.notes[0][:19]) == (20, "At most 20 pictures")
        run = box.run_python("plt.title('$\\\\nonsense$');", session="s")
        assert (run.exit_code, run.images, "could not be drawn" in run.notes[0]) == (0, [], True)
