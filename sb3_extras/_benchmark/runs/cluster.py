"""Runs on a Dask cluster. Results come back over its connections, so no disk is shared."""

from collections.abc import Generator, Sequence

from distributed import Client, as_completed

from sb3_extras._benchmark.errors import InputError
from sb3_extras._benchmark.results import Result, Run
from sb3_extras._benchmark.runs.training import attempt


def run_on_cluster(
    runs: Sequence[Run], scheduler: str, gym_packages: Sequence[str]
) -> Generator[tuple[Run, Result | str]]:
    """Yields each run with its result or failure. Dask moves a dead worker's runs to another."""
    try:
        client = Client(scheduler, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"cannot reach a Dask scheduler at {scheduler}: {error}") from None
    with client:
        print(f"Connected; the scheduler has {len(client.nthreads())} workers so far", flush=True)
        futures = {
            client.submit(attempt, run, gym_packages, pure=False, priority=-index): run
            for index, run in enumerate(runs)
        }
        for future in as_completed(futures, loop=client.loop):
            run = futures.pop(future)
            try:
                outcome = future.result()
            except Exception as error:  # the run killed its workers, or the scheduler is gone
                outcome = f"{type(error).__name__}: {error}"
            future.release()  # or Dask would train it again if its worker died
            yield run, outcome
