"""Hand-written memories for tests that pickle them, which takes a class that can be imported."""

import collections
import dataclasses

Transition = collections.namedtuple("Transition", "state action next_state")


@dataclasses.dataclass
class Step:
    state: object
    action: object
    next_state: object


class ListMemory:
    def __init__(self, capacity):
        self.slots, self.position = [None] * capacity, 0

    def push(self, state, action, next_state):
        self.slots[self.position] = Transition(state, action, next_state)
        self.position = (self.position + 1) % len(self.slots)
