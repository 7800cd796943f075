"""The benchmarks of tuning on the CPU, in about ten minutes."""

from benchmarks import overhead, tuning, winners

if __name__ == "__main__":
    overhead.main("cpu")
    winners.main("cpu", peer_winners=tuning.main("cpu"))
