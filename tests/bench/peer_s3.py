"""`peer_s3.py BUCKET KEY` reads an object in 8 MiB ranges, 16 at a time, and drops the bytes."""

import sys
from concurrent.futures import ThreadPoolExecutor

import botocore.config
import botocore.session

STEP, THREADS = 8 * 2**20, 16
address = {"Bucket": sys.argv[1], "Key": sys.argv[2]}
config = botocore.config.Config(max_pool_connections=THREADS)
client = botocore.session.Session().create_client("s3", "us-east-1", config=config)
size = client.head_object(**address)["ContentLength"]


def read(start):
    return len(client.get_object(**address, Range=f"bytes={start}-{start + STEP - 1}")["Body"].read())


with ThreadPoolExecutor(THREADS) as pool:
    assert sum(pool.map(read, range(0, size, STEP))) == size
