"""Guarding a program from outside: what `specguard run` and `pytest --specguard` share.

Importing this package, or starting a session, loads no NumPy: a script may set its thread counts first.
"""
