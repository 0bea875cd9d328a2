"""The current version of the conventions: the defaults for reading and splitting a dataset.

A bundle records the version that each entry used. If a default changes later, the bundle still
reads its data the way it did when it was fitted.
"""

CONVENTIONS = 2
