"""The parts of `python -m benchmarks`, which compares Turbofan with other engines."""
