"""Speed, scale and fault measurements. Run `python -m benchmarks` on an idle machine."""
