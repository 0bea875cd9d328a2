"""The tests of `robomix explore`. This is a package so that they can share one browser."""
