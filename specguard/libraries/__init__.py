"""One package for each library, with its live and its saved forms.

Each is named after the library's top-level package, which is how it is found, and imports that only inside functions.
The modules whose names begin with an underscore hold what several libraries share.
"""
