import collections
import copy

from hypothesis import HealthCheck, assume, given, settings

from specguard import strategies, testing
from specguard.spec.editing import is_empty
from tests.support.generated import share


@settings(share(0.015), suppress_health_check=[HealthCheck.too_slow, HealthCheck.filter_too_much])
@given(strategies.specs(without=["any_root"]))
def test_a_faithful_buffer_passes_the_round_trip_for_any_spec(spec):
    assume(not is_empty(spec.root))
    testing.assert_round_trip(
        lambda: collections.deque(maxlen=3),
        spec,
        insert=lambda steps, step: steps.append(copy.deepcopy(step)),
        sample=lambda steps: list(steps),
        steps=5,
    )
