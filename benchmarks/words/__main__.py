"""Run one part: `python -m benchmarks.words PART DATA`."""

from benchmarks.words import words

if __name__ == "__main__":
    words()
