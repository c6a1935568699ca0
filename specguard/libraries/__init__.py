"""One module for each library, named after its top-level package, which is how it is found.

A module here imports its library only inside functions.
"""
