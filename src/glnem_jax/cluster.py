"""Handing jobs to a Dask cluster, whose scheduler places them and reruns any that it loses."""

import functools
from collections.abc import Callable, Generator, Sequence
from typing import Any


def check_client(client: Any) -> None:
    """Raise unless `client` is a Dask client or ``None``."""
    if client is None:
        return
    try:
        from distributed import Client
    except ImportError as error:
        raise ImportError("client= needs Dask: pip install 'glnem-jax[dask]'") from error
    if not isinstance(client, Client):
        raise TypeError(
            f"client must be a dask.distributed.Client, not {type(client).__name__}. "
            "Make one with Client(cluster) or Client(address)."
        )
    if client.asynchronous:
        raise TypeError(
            "Waiting for an asynchronous client would block its own event loop. Make this call "
            "in asyncio.to_thread, or pass Client(address)."
        )


def as_finished(
    client: Any, work: Callable[[Any, Any], Any], jobs: Sequence[Any], shared: Any
) -> Generator[tuple[int, Callable[[], Any]]]:
    """Run `work(job, shared)` for each job on the cluster.

    As each ends, yield its index and a function that returns its result or raises its error.
    Closing the generator cancels the rest.
    """
    from distributed import as_completed

    # A task, unlike scattered data, survives the death of the worker that holds its result.
    sent = client.submit(functools.partial(_shared, shared), pure=False)
    # Dask would search bare arguments for futures, and rebuild the containers in them.
    futures = [client.submit(functools.partial(work, job), sent, pure=False) for job in jobs]
    index = {future.key: k for k, future in enumerate(futures)}
    try:
        for future in as_completed(futures, loop=client.loop):
            yield index[future.key], future.result
    finally:
        client.cancel([*futures, sent])


def _shared(value: Any) -> Any:
    return value
