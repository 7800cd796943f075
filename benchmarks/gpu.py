"""Every benchmark that needs a GPU, in under ten minutes."""

from benchmarks import overhead, tuning, winners

if __name__ == "__main__":
    overhead.main("cuda")
    winners.main("cuda", tunes=10, seconds=3, peer_winners=tuning.main("cuda"))
