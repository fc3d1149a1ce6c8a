"""A real S3 server with Object Lock (SeaweedFS), with every listener on loopback."""

import json
import os
import secrets
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import pytest

from tests.support.processes import START_SECONDS, free_port
from tests.support.programs import require

# Keeps boto3 from this machine's AWS files, its proxy and the instance metadata service.
ISOLATED = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    "no_proxy": "127.0.0.1",
}
# The server runs for as long as this shell's stdin is open, which ends however the tests end.
_KEEPER = '"$@" & read -r word; kill -KILL $!; wait'
_PORTS = [
    f"-{it}.port{kind}" for it in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")
]
_OPTIONS = [
    "-ip=127.0.0.1",
    "-ip.bind=127.0.0.1",
    "-s3.ip.bind=127.0.0.1",
    "-master.telemetry=false",
    "-master.peers=none",
    "-master.volumeSizeLimitMB=64",
    "-volume.max=500",
    "-volume.minFreeSpace=0",
    "-filer",
    "-s3",
    "-s3.port.iceberg=0",
]


@pytest.fixture(scope="module")
def s3_server():
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            patch.delenv(name)
        for name, value in ISOLATED.items():
            patch.setenv(name, value)
        with S3Server() as server:
            yield server


class S3Server:
    """Use it through `s3_server`. `client` is a boto3 client with every permission."""

    def __enter__(self):
        import boto3
        from botocore.config import Config
        from botocore.exceptions import BotoCoreError, ClientError

        program, free = require("weed"), set()
        while len(free) < len(_PORTS):
            free.add(free_port())
        ports = dict(zip(_PORTS, free, strict=True))
        self.url = f"http://127.0.0.1:{ports['-s3.port']}"
        self._key, self._secret = secrets.token_hex(10), secrets.token_hex(20)
        self.client = boto3.Session(self._key, self._secret, region_name="us-east-1").client(
            "s3", endpoint_url=self.url, config=Config(retries={"total_max_attempts": 1})
        )
        self._home = home = Path(tempfile.mkdtemp(prefix="mantlet-s3-"))
        credentials = [{"accessKey": self._key, "secretKey": self._secret}]
        identity = {"name": "tests", "credentials": credentials, "actions": ["Admin"]}
        (home / "s3.json").write_text(json.dumps({"identities": [identity]}))
        options = [
            *_OPTIONS,
            *(f"{name}={port}" for name, port in ports.items()),
            f"-dir={home}",
            f"-s3.config={home}/s3.json",
            f"-s3.localSocket={home}/s3.sock",
            f"-filer.localSocket={home}/filer.sock",
        ]
        with (home / "log").open("wb") as output:
            self._keeper = subprocess.Popen(
                ["/bin/sh", "-c", _KEEPER, "keeper", program, "server", *options],
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                cwd=home,
                env={"PATH": os.defpath, "HOME": home},
                start_new_session=True,  # a signal to the tests' group must spare the keeper
            )
        deadline = time.monotonic() + START_SECONDS
        while True:
            try:
                self.client.put_object(Bucket=self.bucket()["bucket"], Key="ready", Body=b"yes")
                return self
            except (BotoCoreError, ClientError) as error:
                if time.monotonic() > deadline:
                    text = (home / "log").read_text(errors="replace")[-4000:]
                    self.__exit__()
                    raise RuntimeError(f"SeaweedFS did not start:\n{text}") from error
                time.sleep(0.2)

    def __exit__(self, *_):
        self._keeper.communicate(timeout=START_SECONDS)
        shutil.rmtree(self._home)

    def bucket(self, *, locked=True):
        """The `[audit.s3]` table for a new, empty bucket."""
        name = f"audit-{secrets.token_hex(6)}"
        self.client.create_bucket(Bucket=name, ObjectLockEnabledForBucket=locked)
        return {
            "bucket": name,
            "endpoint_url": self.url,
            "region": "us-east-1",
            "access_key_id": self._key,
            "secret_access_key": self._secret,
        }

    def objects(self, bucket, prefix=""):
        """Where each version is, as arguments for `client`, in the order of the keys."""
        listed = self.client.list_object_versions(Bucket=bucket, Prefix=prefix).get("Versions", [])
        return [
            {"Bucket": bucket, "Key": it["Key"], "VersionId": it["VersionId"]}
            for it in sorted(listed, key=lambda it: it["Key"])
        ]
