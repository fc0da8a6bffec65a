"""`delay_proxy.py PORT SECONDS` forwards to a loopback port, and holds back each request. It prints its own port."""

import os
import socket
import sys
import threading
import time
from contextlib import suppress

METHODS = (b"GET /", b"HEAD /", b"PUT /", b"POST /", b"DELETE /")


def forward_requests(client, server, delay):
    with suppress(OSError):
        while data := client.recv(2**16):
            if data.startswith(METHODS):  # a client sends its next request only after the answer to the last
                time.sleep(delay)
            server.sendall(data)
        server.shutdown(socket.SHUT_WR)


def serve(client, port, delay):
    """Answers go through a pipe, so that the proxy takes little of the CPU that is being measured."""
    reading, writing = os.pipe()
    with suppress(OSError), client, socket.create_connection(("127.0.0.1", port)) as server:
        for end in (client, server):
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        threading.Thread(target=forward_requests, args=(client, server, delay), daemon=True).start()
        while size := os.splice(server.fileno(), writing, 2**20):
            while size:
                size -= os.splice(reading, client.fileno(), size)
    os.close(reading)
    os.close(writing)


with socket.create_server(("127.0.0.1", 0), backlog=256) as listener:
    print(listener.getsockname()[1], flush=True)
    while True:
        arguments = listener.accept()[0], int(sys.argv[1]), float(sys.argv[2])
        threading.Thread(target=serve, args=arguments, daemon=True).start()
