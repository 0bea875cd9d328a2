"""The newest version of the defaults by which an entry is read and split.

A bundle records each entry's version, so that a changed default does not change what the bundle
was fitted on.
"""

CONVENTIONS = 2
