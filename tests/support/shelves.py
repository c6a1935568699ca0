"""A small buffer library, for an extension to guard. The tests also copy this file, as the package `shelves`."""

import random


class ReplayShelf:
    """With this name and these methods, `specguard run` would take it for a hand-written buffer."""

    def __init__(self, fields=None):
        self.fields, self.steps = fields, []

    def add(self, step):
        self.steps.append(step)
        return len(self.steps)

    def sample(self):
        return {**random.choice(self.steps), "weight": 1.0}

    def clear(self):
        self.steps = []
