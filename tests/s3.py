"""A real MinIO on loopback, which a test may stop and start again."""

import os
import secrets
import shutil
import socket
import subprocess
import time
from pathlib import Path

from pyarrow import fs

# For every test and benchmark, with or without the fixture: no S3 client may look for a cloud's metadata service.
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"


def find_minio():
    return shutil.which("minio") or shutil.which("minio", path=Path(__file__).parents[1] / "build/s3/bin")


class Server:
    def __init__(self, program, folder):
        self.program, self.folder, self.process, self.url = program, Path(folder), None, None
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            self.address = f"127.0.0.1:{probe.getsockname()[1]}"
        self.key, self.secret = secrets.token_hex(8), secrets.token_hex(16)
        self.environment = {
            "AWS_ACCESS_KEY_ID": self.key,
            "AWS_SECRET_ACCESS_KEY": self.secret,
            "AWS_REGION": "us-east-1",
            "AWS_ENDPOINT_URL": f"http://{self.address}",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": str(self.folder / "no-config"),
            "AWS_SHARED_CREDENTIALS_FILE": str(self.folder / "no-credentials"),
            "no_proxy": "127.0.0.1",
        }

    def client(self):
        return fs.S3FileSystem(
            access_key=self.key,
            secret_key=self.secret,
            region="us-east-1",
            endpoint_override=f"http://{self.address}",
            allow_bucket_creation=True,
            retry_strategy=fs.AwsStandardS3RetryStrategy(max_attempts=1),
        )

    def start(self):
        """Always on the same port and with the same objects. Does nothing if it is running."""
        if self.process:
            return
        settings = {
            "PATH": os.environ["PATH"],
            "HOME": str(self.folder),
            "MINIO_ROOT_USER": self.key,
            "MINIO_ROOT_PASSWORD": self.secret,
            "MINIO_UPDATE": "off",
            "MINIO_BROWSER": "off",
        }
        log = self.folder / "minio.log"
        with log.open("ab") as sink:
            command = [self.program, "server", "--quiet", "--address", self.address, self.folder / "data"]
            self.process = subprocess.Popen(command, env=settings, stdout=sink, stderr=sink)
        client, deadline = self.client(), time.monotonic() + 60
        while self.process.poll() is None and time.monotonic() < deadline:
            try:
                client.create_dir("ready")
                return
            except OSError:
                time.sleep(0.05)
        self.stop()
        raise RuntimeError(f"MinIO did not start:\n{log.read_text()}")

    def stop(self):
        """Abruptly, as in an outage."""
        if self.process:
            self.process.kill()
            self.process.wait()
            self.process = None

    def restart(self):
        self.stop()
        self.start()

    def new_bucket(self):
        bucket = f"test-{secrets.token_hex(6)}"
        self.client().create_dir(bucket)
        self.url = f"s3://{bucket}"

    def put(self, key, content):
        url = f"{self.url}/{key}"
        with self.client().open_output_stream(url.removeprefix("s3://"), compression=None) as sink:
            sink.write(content)
        return url

    def upload(self, folder, prefix):
        """Copies a folder's files into the bucket, and returns their folder's URL."""
        for path in Path(folder).rglob("*"):
            if path.is_file():
                self.put(f"{prefix}/{path.relative_to(folder)}", path.read_bytes())
        return f"{self.url}/{prefix}"
