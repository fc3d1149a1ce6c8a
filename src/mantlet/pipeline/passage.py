"""A whole call, from its admission to the release of its answer."""

import asyncio
from collections.abc import Awaitable, Callable

from mantlet.model import Call, Json, Refused
from mantlet.pipeline.pipeline import Pipeline
from mantlet.pipeline.refusal import refusal
from mantlet.wire.jsonrpc import RpcError


async def checked(pipeline: Pipeline, call: Call, forward: Callable[[], Awaitable[Json]]) -> Json:
    """Nothing reaches a server but inside `forward`, and nothing leaves it but from here.

    `forward` sends `call.params`, and raises `RpcError` for the server's own error.
    """
    try:
        await pipeline.admit(call)
        try:
            result = await forward()
        except RpcError as error:
            raise RpcError(await pipeline.release(call, error.error, "error")) from None
        except Exception as error:
            await pipeline.end(call, "refused" if isinstance(error, Refused) else "failed", error)
            raise
        except asyncio.CancelledError:
            await pipeline.end(call, "cancelled")
            raise
        return await pipeline.release(call, result)
    except Refused as refused:
        return refusal(call, refused)
