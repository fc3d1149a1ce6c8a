import os
import pty
import select
import shlex
import signal
import subprocess
import termios

import pytest

pytestmark = pytest.mark.slow


def test_streams_and_exit_status_pass_through(place):
    ran = place.run("cat /dev/stdin; echo é >/dev/stderr; exit 7", input="in", check=False)
    assert (ran.returncode, ran.stdout, ran.stderr) == (7, "in", "é\n")
    script = shlex.join(place.argv("echo 1; echo 2 >>/dev/stderr; echo 3 >>/dev/stdout"))
    assert place.outside("sh", "-c", f"{script} >>../out 2>&1; cat ../out").stdout == "1\n2\n3\n"
    ran = place.outside(*place.mantlet, "exec", "--", "no-such-program", check=False)
    assert ran.returncode == 127


@pytest.mark.parametrize(
    ("script", "sent", "status"),
    [
        ("trap 'exit 9' TERM; sleep 600 & echo up; wait", signal.SIGTERM, 9),
        ("echo up; exec sleep 600", signal.SIGINT, -signal.SIGINT),
        ("setsid sleep 600 & echo up; wait", signal.SIGKILL, -signal.SIGKILL),
        ("setsid sleep 600 & echo up", 0, 0),
    ],
)
def test_signals_pass_through_and_nothing_outlives_it(place, script, sent, status):
    with place.start(script) as running:
        assert running.stdout.readline() == "up\n"
        os.kill(running.pid, sent)
        running.communicate(timeout=60)  # `sleep` would keep stdout open
    assert running.returncode == status


PROBE = """
import fcntl, os, signal, termios
try:
    fcntl.ioctl(0, termios.TIOCSTI, b" ")
except PermissionError:
    print("no typing")
signal.signal(signal.SIGWINCH, lambda *_: os.write(1, b"now %d\\n" % os.get_terminal_size()[0]))
print("wide", os.get_terminal_size(os.open("/dev/tty", os.O_RDWR)).columns)
while True:
    print("got", input())
"""


def test_a_terminal_has_its_size_its_keys_and_job_control(place):
    place.write({"probe.py": PROBE})
    master, terminal = pty.openpty()
    termios.tcsetwinsize(master, (24, 91))
    seen = b""

    def expect(text, after=""):
        nonlocal seen
        os.write(master, after.encode())
        while text.encode() not in seen:
            assert select.select([master], [], [], 60)[0], seen
            seen += os.read(master, 4096)
        seen = seen.partition(text.encode())[2]

    shell = ["setsid", "--ctty", "bash", "--norc", "--noediting", "-i"]
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), terminal)
    modes = termios.tcgetattr(terminal)
    with subprocess.Popen(shell, cwd=place.project, env=place.env, **streams) as running:
        try:
            expect("no typing", shlex.join(place.argv("exec python probe.py")) + "\n")
            expect("wide 91")
            termios.tcsetwinsize(master, (24, 77))
            expect("now 77")
            expect("Stopped", "\x1a")
            expect("probe.py", "fg\n")
            expect("got one", "one\n")
            expect("KeyboardInterrupt", "\x03")
            expect("# " if os.geteuid() == 0 else "$ ")
            expect("status 130", "echo status $?\n")
            assert termios.tcgetattr(terminal) == modes
        finally:
            running.kill()
            os.close(master)
            os.close(terminal)
