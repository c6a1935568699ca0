"""Some mistakes show only over many steps. This package gathers those steps cheaply, and lays them out for the rules.

A `Cut` copies a few envs' values from each record. Many such copies are condensed into a `Piece`. An `Excerpt` joins
the pieces, and is what a rule reviews.
"""
