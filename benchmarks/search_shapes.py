"""Replays the search on a CPU kernel at several shapes, cold and with history from the other shapes.

The first run measures the table, which takes some minutes: see `search_table.py`.
"""

from benchmarks import harness, search_peer
from benchmarks import search_spaces as spaces
from benchmarks.search_table import TABLES, add_kernel_option


def main(kernel, seeds):
    recordings = TABLES[kernel].recordings()

    def with_history_from(count):
        def counts(recording):
            others = [other for other in recordings if other is not recording]
            replays = (spaces.replay(recording, seed, spaces.history_from(others, seed)[:count]) for seed in seeds)
            return [spaces.evaluations(recording, replay) for replay in replays]

        return counts

    columns = {
        "Kernel Tuner": lambda recording: search_peer.counts(recording, seeds),
        "Cold": with_history_from(0),
        "One other shape": with_history_from(1),
        "All the others": with_history_from(len(recordings)),
    }
    summaries = spaces.tabulate("Evaluations to come within 5%", recordings, columns)
    harness.row("Fewer than cold", *(f"{summaries[1] / summary:.1f}x" for summary in summaries))

    first, later = [], []
    for seed in seeds:
        history, start = [], seed % len(recordings)
        for recording in recordings[start:] + recordings[:start]:
            told = spaces.replay_live(recording, seed, history)
            (later if history else first).append((recording, told))
            history = [told, *history]
    harness.heading("Shape after shape, each until `settled`, with 3% noise and cut-offs", "", *spaces.STOP_COLUMNS)
    harness.row("The first shape", *spaces.stop_figures(first))
    harness.row("Later shapes", *spaces.stop_figures(later))


if __name__ == "__main__":
    parser = harness.parser(__doc__, device=False)
    spaces.add_seed_options(parser)
    add_kernel_option(parser)
    options = parser.parse_args()
    main(options.kernel, spaces.seeds(options))
