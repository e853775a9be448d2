"""How long a build would take on more cores.

    project_cores.py record FILE ARGUMENTS...   builds with one worker, and notes the time of every task
    project_cores.py CORES FILE                 deals each step's tasks to so many cores, one step after another

What the main process does between the first task and the last counts as work that cannot be shared.
"""

import heapq
import json
import sys
import threading
import time
from collections import defaultdict
from pathlib import Path
from typing import Any


def record(file: Path, arguments: list[str]) -> None:
    from evenshard.pipeline import cli
    from evenshard.steps.workers import Workers

    call, lock = Workers.call, threading.Lock()
    steps, moments = defaultdict[str, list[float]](list), list[float]()

    def timed(self: Workers, function: Any, *given: Any) -> Any:
        with lock:
            start = time.perf_counter()
            result = call(self, function, *given)
            moments.extend([start, time.perf_counter()])
            steps[f"{function.__module__}.{function.__name__}"].append(moments[-1] - start)
            return result

    Workers.call = timed  # type: ignore[method-assign]
    assert cli.run([*arguments, "--direct_num_workers=1"], own_process=True) == 0
    steps["between tasks"] = [moments[-1] - moments[0] - sum(map(sum, steps.values()))]
    file.write_text(json.dumps(steps))


def longest(tasks: list[float], cores: int) -> float:
    """Each task goes, in its turn, to the core that is free first."""
    free = [0.0] * min(cores, len(tasks))
    for seconds in tasks:
        heapq.heapreplace(free, free[0] + seconds)
    return max(free)


if __name__ == "__main__":
    if sys.argv[1] == "record":
        record(Path(sys.argv[2]), sys.argv[3:])
    else:
        each = {
            step: longest(own, int(sys.argv[1]))
            for step, own in json.loads(Path(sys.argv[2]).read_text()).items()
        }
        print(*(f"{seconds:7.2f} {step}" for step, seconds in each.items()), sep="\n")
        print(f"seconds={sum(each.values())}")
