"""Speed, memory and quality, measured. `python -m benchmarks` runs them."""
