"""A classifier behind an asyncio server, on this machine's loopback interface.

Each line from a client is a JSON list of 64 numbers, and each reply a line of JSON. All connections
share one queue. With no arguments the script serves its own clients and ends; with --port it serves
until Ctrl-C.
"""

import argparse
import asyncio
import contextlib
import functools
import json
from typing import Any

import numpy as np

import aneext

HOST = "127.0.0.1"
FEATURES = 64
CLASSES = 8
CLIENTS = 32

# A class's score is the likeness of the features to its prototype.
PROTOTYPES = np.random.default_rng(0).standard_normal((CLASSES, FEATURES)).astype(np.float16)


def build_classifier() -> aneext.Program:
    g = aneext.Graph()
    x = g.input("x", (1, FEATURES), "float16")
    g.output("y", g.softmax(g.linear(x, weight=PROTOTYPES) / 8, axis=-1))
    return aneext.compile(g)


async def classify(queue: aneext.Queue, line: bytes) -> dict[str, Any]:
    try:
        features = np.array([json.loads(line)], np.float32)
        # Under overload, a quick refusal serves a client better than a late answer.
        (scores,) = await queue.run(features, timeout=1.0)
    except aneext.QueueFull:
        return {"error": "busy"}
    except (aneext.Error, ValueError, TypeError, OverflowError) as error:
        return {"error": str(error)}
    return {"class": int(scores.argmax()), "confidence": round(float(scores.max()), 3)}


async def serve_client(
    queue: aneext.Queue, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
) -> None:
    # A client that vanishes, or sends an endless line, loses only its own connection.
    with contextlib.closing(writer), contextlib.suppress(ConnectionError, ValueError):
        while line := await reader.readline():
            writer.write(json.dumps(await classify(queue, line)).encode() + b"\n")
            await writer.drain()


async def ask(port: int, features: list[float]) -> Any:
    reader, writer = await asyncio.open_connection(HOST, port)
    with contextlib.closing(writer):
        writer.write(json.dumps(features).encode() + b"\n")
        writer.write_eof()
        return json.loads(await reader.read())


async def demonstrate(port: int) -> None:
    truth = [client % CLASSES for client in range(CLIENTS)]
    replies = await asyncio.gather(*(ask(port, PROTOTYPES[label].tolist()) for label in truth))
    right = sum(reply.get("class") == label for reply, label in zip(replies, truth, strict=True))
    print(f"{right} of {CLIENTS} concurrent clients got the right class, such as {replies[0]}")
    print("A short request gets", await ask(port, [1.0, 2.0]))


async def main(port: int | None) -> None:
    with build_classifier() as program, program.queue() as queue:
        program.warm_up()
        handler = functools.partial(serve_client, queue)
        async with await asyncio.start_server(handler, HOST, port or 0) as server:
            bound = server.sockets[0].getsockname()[1]
            print(f"Serving on {HOST}:{bound}, with device {program.device}", flush=True)
            await (demonstrate(bound) if port is None else server.serve_forever())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, help="0 chooses a free one")
    with contextlib.suppress(KeyboardInterrupt):
        asyncio.run(main(parser.parse_args().port))
