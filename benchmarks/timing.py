"""Timing two things in turn, so that a busy machine slows both alike."""

import statistics
import time
import timeit

from specguard.arrays import compiled


def target(with_module, pure):
    return with_module if compiled.MODULE else pure


def compare(*calls, rounds=15, seconds=0.02):
    """The median time of each call in microseconds, over rounds in which they take turns."""
    timers = [timeit.Timer(call, timer=time.process_time) for call in calls]
    counts = []
    for timer in timers:
        timer.timeit(5)  # specguard generates its fast path after a few records
        count = 1
        while (spent := timer.timeit(count)) < seconds / 4:
            count *= 4
        counts.append(max(1, round(count * seconds / spent)))
    turns = [
        [timer.timeit(n) / n * 1e6 for timer, n in zip(timers, counts, strict=True)] for _ in range(rounds)
    ]
    return [statistics.median(column) for column in zip(*turns, strict=True)]


def row(work, ours, peer, theirs, verdict):
    print(f"{work:48} {ours:>12,.2f} us   {peer:26} {theirs:>12,.2f} us   {verdict}")


def faster(work, ours, peer, theirs, target):
    ratio = theirs / ours
    row(
        work,
        ours,
        peer,
        theirs,
        f"{ratio:.2f}x as fast (target {target}: {'met' if ratio >= target else 'MISSED'})",
    )


def at_most(work, ours, peer, theirs, target):
    ratio = ours / theirs
    row(
        work,
        ours,
        peer,
        theirs,
        f"{ratio:.3f}x the time (target {target}: {'met' if ratio <= target else 'MISSED'})",
    )
