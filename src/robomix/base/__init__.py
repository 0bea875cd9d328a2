"""What every package needs: errors, limits, progress, threads and the JIT compiler.

This imports none of them, so that starting the command stays fast.
"""
