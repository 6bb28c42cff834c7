"""A WebSocket echo. `serve PORT` is the server; with a URL, it sends messages and counts echoes."""

import asyncio
import os
import sys

import websockets


async def echo(connection, *_):
    async for message in connection:
        await connection.send(message)


async def serve(port):
    async with websockets.serve(echo, port=port):
        await asyncio.Future()


async def call(url):
    echoes = 0
    async with websockets.connect(url) as connection:
        for size in 1, 1000, 200_000:
            await connection.send(message := os.urandom(size))
            echoes += await connection.recv() == message
    print(echoes, "echoes")


asyncio.run(serve(int(sys.argv[2])) if sys.argv[1] == "serve" else call(sys.argv[1]))
