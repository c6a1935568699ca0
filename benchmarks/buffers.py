"""Each library's guarded insert and sample beside its bare ones, in whichever environment runs it.

It drives the buffers through the conformance suite's subjects, so both sides include the subject's own work
of building the call.
"""

import importlib.util
import itertools
import time
import warnings

from benchmarks.timing import compare, row
from specguard.checking.reviewer import MOST_STEPS
from specguard.testing.conformance import filled
from specguard.testing.planted_faults import VECTOR


def torch_subjects():
    from tests.support.subjects import handwritten, rllib, sb3, tianshou_buffers, torchrl

    return {
        "deque of namedtuples": handwritten.Deque(),
        "torch ring buffer": handwritten.Ring(),
        "SB3 ReplayBuffer": sb3.Replay(),
        "TorchRL TensorDictReplayBuffer": torchrl.ExtendTensorDict(),
        "Tianshou VectorReplayBuffer": tianshou_buffers.Vector(),
        "RLlib ReplayBuffer": rllib.Batches(),
    }


def tensorflow_subjects():
    from tests.support.subjects import tensorflow

    return {
        "TF-Agents TFUniform, eager": tensorflow.TFUniform(),
        "TF-Agents PyUniform": tensorflow.PyUniform(),
        "TF-Agents Reverb observer": tensorflow.TrajectoryObserver(),
        "Reverb Client": tensorflow.ClientInsert(),
    }


def measure(name, subject):
    pair = [
        filled(subject, buffer, 20)
        for buffer in (subject.guarded(ignore="trajectory"), subject.build(subject.cls(), VECTOR))
    ]
    records = itertools.cycle([subject.good(VECTOR, value) for value in range(8)])
    calls = {"insert": lambda buffer: subject.insert(buffer, next(records))}
    if "sample" in subject.can:
        calls["sample"] = subject.sample
    # Reviews are frequent at first. Beside a cheap insert, they would be all that a short run measures.
    end = time.monotonic() + 3
    for _ in itertools.takewhile(lambda _: time.monotonic() < end, range(MOST_STEPS)):
        for buffer in pair:
            calls["insert"](buffer)
    for verb, call in calls.items():
        ours, theirs = compare(*(lambda buffer=buffer, call=call: call(buffer) for buffer in pair))
        row(f"{name}, {verb}", ours, "bare", theirs, f"{ours / theirs:.2f}x the time")
    subject.close()


def in_a_graph():
    import tensorflow as tf

    from tests.support.subjects.tensorflow import TFUniform

    subject = TFUniform()
    record = tf.nest.map_structure(tf.constant, subject.good())

    def traced(buffer):
        @tf.function
        def add(step):
            buffer.add_batch(step)

        return lambda: add(record)

    ours, theirs = compare(
        traced(subject.guarded(ignore="trajectory")), traced(subject.build(subject.cls(), VECTOR))
    )
    row("TF-Agents TFUniform in tf.function, insert", ours, "bare", theirs, f"{ours / theirs:.2f}x the time")


if __name__ == "__main__":
    warnings.simplefilter("ignore", DeprecationWarning)
    if importlib.util.find_spec("torch"):
        for each in torch_subjects().items():
            measure(*each)
    else:
        from tests.support.reverb_server import time_limit

        with time_limit():
            for each in tensorflow_subjects().items():
                measure(*each)
            in_a_graph()
