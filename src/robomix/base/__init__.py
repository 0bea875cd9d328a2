"""The basics that every package needs: errors, limits, progress, threads and the JIT compiler.

This file imports none of those modules, so that the command starts fast.
"""
