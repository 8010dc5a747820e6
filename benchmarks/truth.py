"""What optimizers gain inside a whole model, timed with plain ORT and no profiler."""

import contextlib
import copy
import pickle
import random
import sys
import time
from pathlib import Path
from subprocess import PIPE

import numpy as np
import psutil
from scipy import stats

PROCESSES = 4  # Fresh ones, beside each of explain's.
LATER, LATER_TURNS = 2, 6  # So many sets of them again after explain has ended, and their turns.


class _Process:
    """Sessions in a fresh process, which is suspended between its turns so as not to spin."""

    def __init__(self, job: tuple) -> None:
        command = [sys.executable, Path(__file__).with_name("truth_rounds.py")]
        self._process = psutil.Popen(command, stdin=PIPE, stdout=PIPE)
        self._process.stdin.write(pickle.dumps(job))
        self._process.stdin.flush()
        self.rounds = []

    def take_turn(self) -> list[np.ndarray]:
        self._process.resume()
        self._process.stdin.write(b"\n")
        self._process.stdin.flush()
        rounds = pickle.load(self._process.stdout)
        self._process.suspend()
        return list(rounds)

    def end(self) -> None:
        self._process.kill()
        self._process.communicate()


@contextlib.contextmanager
def _workers_suspended():
    workers = [p for p in psutil.Process().children() if "boot.py" in " ".join(p.cmdline())]
    for worker in workers:
        worker.suspend()
    yield
    for worker in workers:
        worker.resume()


def _gains_us(rounds: np.ndarray) -> np.ndarray:
    return stats.trim_mean(-np.diff(rounds), 0.25)


class Truth:
    """The gains of some groups of optimizers, switched on one after another in ORT's order.

    On shared cores a gain drifts, by a third within seconds. So this is a progress callback that
    takes a turn after each of `explain`'s rounds. :meth:`clock` stands still meanwhile.
    """

    def __init__(self, path: str, threads: int, groups: list[list[str]], feed=None) -> None:
        """Without groups, the one gain is from level ``disable`` to ``all``."""
        disabled = [[n for group in groups[k:] for n in group] for k in range(len(groups) + 1)]
        disabled = disabled if groups else [None, []]
        self._job = path, threads, disabled, feed
        self._stage, self._spent = "", 0.0
        self._processes: list[_Process] = []
        self._samples = []  # Explain's processes, by ours, by groups.

    def __call__(self, stage: str, done: float) -> None:
        start = time.perf_counter()
        with _workers_suspended():
            if stage == self._stage:
                for process in random.sample(self._processes, len(self._processes)):
                    process.rounds += process.take_turn()
            else:
                self._renew(stage.startswith("Timing"))
        self._stage = stage
        self._spent += time.perf_counter() - start

    def _renew(self, again: bool) -> None:
        if self._processes:
            self._samples.append([_gains_us(np.array(p.rounds)) for p in self._processes])
        for process in self._processes:
            process.end()
        self._processes = [_Process(self._job) for _ in range(PROCESSES if again else 0)]
        for process in self._processes:
            process.take_turn()

    def clock(self) -> float:
        return time.perf_counter() - self._spent

    @property
    def gains_us(self) -> np.ndarray:
        return np.mean(self._samples, axis=(0, 1))

    @property
    def errors_us(self) -> np.ndarray:
        """The standard error of each gain, from processes that ran in the same seconds."""
        variances = np.var(self._samples, axis=1, ddof=1)
        return np.sqrt(variances.mean(axis=0) / len(self._samples) / PROCESSES)

    def later_gains_us(self) -> np.ndarray:
        """The gains in the seconds from now on, which show how long a gain holds."""
        later = copy.copy(self)
        later._samples = []
        for number in range(LATER):
            for _ in range(1 + LATER_TURNS):
                later(f"Timing {number}", 0)
        later("", 1)
        return later.gains_us
