import asyncio
import json
import sqlite3
from contextlib import closing

import pytest
from cryptography.hazmat.primitives import serialization as pem
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from mantlet.audit import AuditLog, checkpoints
from mantlet.audit.record import START, seal
from mantlet.audit.signing import Signer
from mantlet.cli import main
from mantlet.store import open_store

CONFIG = 'state = "state"\n[servers.files]\ncommand = ["files-server"]\n[audit]\n'
C = ("-c", "mantlet.toml")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MANTLET_STATE", str(tmp_path / "state"))
    (tmp_path / "mantlet.toml").write_text(CONFIG)
    return tmp_path


@pytest.fixture
def audit(capsys):
    return lambda *words: (main(["audit", *words]), "".join(capsys.readouterr()))


@pytest.fixture
def check(audit, folder):
    def check(lines, *words, kept=None):
        (folder / "export").write_text("".join(f"{line}\n" for line in lines))
        if kept is not None:
            (folder / "kept").write_text("\n".join(kept))
            words = (*words, "--checkpoint", "kept")
        return audit("verify", "--file", "export", *words)

    return check


def write(plan, chain="local"):
    """A record for each `r`, and a checkpoint for each `C`."""

    async def fill(store):
        store.replica = chain
        log, signer = await AuditLog.open(store), await Signer.open(None, store)
        for step in plan:
            if step == "r":
                await log.append("decision", {"outcome": "deny"})
            else:
                await store.write(lambda tx: checkpoints.write(tx, chain, signer))

    with closing(open_store("state")) as store:
        asyncio.run(fill(store))


def sql(statement):
    with closing(sqlite3.connect("state/mantlet.db", isolation_level=None)) as db:
        db.execute(statement)


def rehashed(lines):
    prev, out = START, []
    for line in lines:
        record = json.loads(line.replace("deny", "allow")) | {"prev": prev}
        del record["hash"]
        prev, sealed = seal(record)
        out.append(sealed.decode())
    return out


def says(outcome, status, text):
    assert text in outcome[1]
    assert outcome[0] == status


def test_an_export_and_the_key_are_enough(audit, check, folder):
    write("rrCrr")
    key, lines = audit("key")[1], audit("export")[1].splitlines()
    (folder / "key").write_text(key)
    for words in [("--key", key.strip()), ("--key", "key"), C]:
        says(check(lines, *words), 0, "records 4 to 5 come after the last checkpoint")
        says(check(rehashed(lines), *words), 1, "record 1 of chain 'local' or one up to record 3")
    says(check(rehashed(lines)), 0, "signatures were not checked")
    says(check(lines, "--key", Signer(bytes(32)).public()), 1, "signature does not hold")


def test_a_kept_checkpoint_shows_a_cut_and_a_log_signed_again(audit, check):
    write("rrCrr")
    kept = [audit("checkpoint")[1]]
    lines = audit("export")[1].splitlines()
    says(check(lines, *C, kept=kept), 0, "Signed: up to record 6")
    for end in range(6):
        says(check(lines[:end], kept=kept), 1, f"record {end + 1} of chain 'local' was cut off")
    sql("DELETE FROM audit WHERE seq > 3")
    write("rrrrC")
    again = audit("export")[1].splitlines()
    says(check(again, *C), 0, "Intact")
    says(check(again, *C, kept=[lines[2], *kept, again[-1]]), 1, "record 4 of chain 'local' or")
    says(check(lines, *C, kept=rehashed(kept)), 1, "the kept checkpoint")


def test_a_missing_replica_is_noticed(audit, check):
    write("rr", "a")
    write("rC", "b")
    write("r", "a")
    lines = audit("export")[1].splitlines()
    key = ("--key", audit("key")[1])
    says(check(lines, *key), 0, "records 3 to 3 come after")
    says(check(lines[3:], *key), 1, "record 1 of chain 'a' was cut off")
    says(check(lines[:1] + lines[3:], *key), 1, "record 2 of chain 'a' was cut off")
    for order in (rehashed(lines[:3]) + lines[3:], lines[3:] + rehashed(lines[:3])):
        says(check(order, *key), 1, "another hash for record 2")


def test_the_state_tells_an_export_that_is_not_whole(audit, check):
    write("rC", "a")
    write("rr", "b")
    lines = audit("export")[1].splitlines()
    says(check(lines[2:], *C), 1, "record 1 of chain 'a' was cut off")
    says(check([], *C), 1, "cut off")
    says(check(lines[:2] + rehashed(lines[2:]), *C), 1, "another hash for record 2")
    assert "not the whole log" not in check(lines, *C)[1]
    write("rC", "b")
    says(check(lines, *C), 0, "not the whole log")


def test_an_export_that_goes_beyond_the_state_is_tampering(audit, check):
    write("rCrr", "a")
    write("r", "b")
    lines = audit("export")[1].splitlines()
    renamed = [*lines[:2], lines[2].replace('"chain":"a"', '"chain":"x"'), *lines[3:]]
    says(check(renamed, *C), 1, "record 3 of chain 'a' was changed")
    with closing(sqlite3.connect("state/mantlet.db", isolation_level=None)) as database:
        database.execute("DELETE FROM audit WHERE chain = 'b'")
        says(check(lines, *C), 1, "record 1 of chain 'b' was added to the export, or cut off")
        database.execute("DELETE FROM audit WHERE seq > 3")
        says(check(lines, *C), 1, "record 4 of chain 'a' was added to the export, or cut off")


def test_pruning_leaves_the_rest_verifiable_and_a_cut_start_is_tampering(audit, check):
    write("r" * 450 + "CrrCr")
    whole = audit("export")[1].splitlines()
    says(audit("prune", "--before", "2000-01-01"), 0, "pruned: 0.")
    says(audit("prune", "--before", json.loads(whole[451])["time"]), 0, "pruned: 450.")
    lines = audit("export")[1].splitlines()
    says(check(lines, *C, kept=[whole[450]]), 0, "records 1 to 450 were pruned")
    says(check(whole[:200], *C), 0, "could not be compared")
    says(check(whole[200:450] + lines, *C), 0, "records 201 to")  # as when interrupted
    says(check(lines[1:], *C), 1, "record 451 of chain 'local' was removed")
    says(check(lines[:-1], *C), 1, "record 1 of chain 'local' was removed")
    says(check(lines[:2] + lines[3:], *C), 1, "record 453 of chain 'local' was removed")


def test_a_statement_of_pruning_outlives_its_record(audit):
    write("rC", "gone")
    for _ in range(3):
        write("rC")
        assert audit("prune", "--before", "2999-01-01")[0] == 0
        says(audit("verify"), 0, "chain 'gone', records 2 to 2")
    sql("DELETE FROM audit WHERE chain = 'gone'")
    says(audit("verify"), 1, "record 2 of chain 'gone' was cut off")


def test_pruning_signs_for_nothing_that_was_edited(audit):
    write("rrCrrCr")
    second = json.loads(audit("export")[1].splitlines()[3])["time"]
    sql("UPDATE audit_checkpoints SET time = '1999'")
    says(audit("prune", "--before", "2000-01-01"), 0, "pruned: 0.")
    sql("UPDATE audit_checkpoints SET time = '2999' WHERE seq = 6")
    sql("DELETE FROM audit WHERE seq < 3")
    write("r", "other")
    write("r", "other")
    sql("DELETE FROM audit WHERE chain = 'other' AND seq = 1")
    says(audit("prune", "--before", second), 2, "nothing was pruned")


def test_what_is_not_shipped_is_not_pruned(audit, folder):
    (folder / "mantlet.toml").write_text(CONFIG + '[audit.s3]\nbucket = "logs"\n')
    write("rrC")
    says(audit("prune", "--before", "2999-01-01", *C), 0, "pruned: 0.")


def test_a_key_file_signs_in_place_of_the_state(audit, folder):
    key = Ed25519PrivateKey.generate()
    (folder / "mantlet.toml").write_text(CONFIG + 'key_file = "key.pem"\n')
    says(audit("key", *C), 2, "cannot read audit.key_file")
    (folder / "key.pem").write_text("junk")
    says(audit("key", *C), 2, "not an unencrypted Ed25519 key")
    (folder / "key.pem").write_bytes(
        key.private_bytes(pem.Encoding.PEM, pem.PrivateFormat.PKCS8, pem.NoEncryption())
    )
    write("r")
    record = json.loads(audit("checkpoint", *C)[1])
    del record["hash"]
    signature = bytes.fromhex(record.pop("signature"))
    body = json.dumps(record, sort_keys=True, separators=(",", ":")).encode()
    key.public_key().verify(signature, b"mantlet audit checkpoint\n" + body)
    assert audit("verify", *C)[0] == 0
    write("C")
    says(audit("verify", *C), 1, "signature does not hold")
    both = ("--key", audit("key")[1], "--key", audit("key", *C)[1])
    assert audit("verify", *both)[0] == 0


def test_bad_input_is_no_verdict(audit, check):
    write("rC")
    lines = audit("export")[1].splitlines()
    says(check(lines, "--key", "abc"), 2, "Give --key")
    says(check(lines, "--key", "export"), 2, "no Ed25519 public key")
    says(check(lines, kept=[]), 2, "is empty")
    says(check(lines, kept=lines), 2, "not a checkpoint")
    says(check(lines, "--s3"), 2, "-c")
    says(check(lines, "--s3", *C), 2, "[audit.s3]")
