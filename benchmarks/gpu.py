"""Every benchmark that needs a GPU, sized for ten minutes."""

from benchmarks import catalogue, overhead, triton_tuning, tuning, winners

if __name__ == "__main__":
    overhead.main("cuda")
    triton_tuning.main()
    winners.main("cuda", tunes=10, seconds=3, peer_winners=tuning.main("cuda"))
    catalogue.main("cuda")
