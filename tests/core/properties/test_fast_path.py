import collections

import numpy as np
import pytest
from hypothesis import given

from specguard import Field, Spec
from specguard.checking import Engine, Layout
from tests.support.generated import share
from tests.support.mutants import CONTAINERS, compare, dressed, dressed_mutants, mutants, trials, warm


def test_the_fast_path_never_accepts_what_the_engine_rejects():
    tally = collections.Counter()

    @share(0.35)
    @given(trials())
    def run(trial):
        engine, record, faulty, dress = trial
        tally["trials"] += 1
        if warm(engine, dress(record)):
            tally["warmed"] += 1
            compare(engine, dressed_mutants(engine, record, dress), tally)
            compare(engine, [dress(faulty), record], tally)
            compare(
                engine, [dressed(record, group, tuple, np.asarray) for group in CONTAINERS.values()], tally
            )

    run()
    assert tally["warmed"] > tally["trials"] / 2, tally
    assert min(tally["accepted"], tally["handed over"]) > 10 * tally["warmed"], tally


@pytest.mark.parametrize(
    "looser",
    [
        Field("float32[2]", min=0, max=float(np.nextafter(np.float32(1), np.float32(2)))),
        Field("float32[2]", finite=False),
        Field("float32[n]", min=0, max=1),
    ],
)
def test_the_mutants_expose_a_fast_path_that_is_slightly_too_lenient(looser):
    record = {"x": np.zeros(2, np.float32)}
    strict = Engine(Spec({"x": Field("float32[2]", min=0, max=1)}), Layout())
    lenient = Engine(Spec({"x": looser}), Layout())
    assert warm(lenient, record)
    strict.accepts = lenient.accepts
    with pytest.raises(AssertionError):
        compare(strict, mutants(strict.spec.root, record), collections.Counter())
