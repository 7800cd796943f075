from pathlib import Path

import pytest

from benchmarks import search_spaces as spaces

FOLDER = Path(__file__).parents[4] / "shared" / "spaces"

pytestmark = pytest.mark.skipif(not FOLDER.is_dir(), reason="the recorded GPU spaces are not in ../shared/spaces")


@pytest.mark.slow
def test_real_spaces_take_few_evaluations_and_fewer_with_history():
    names = "convolution__MI250X", "convolution__W6600", "convwide__RTX3090", "convwide__RTX3060laptop"
    recordings = [spaces.read(FOLDER / f"{name}.csv.gz") for name in names]

    def typical(warm):
        def count(recording, seed):
            others = [r for r in recordings if warm and r.kernel == recording.kernel and r is not recording]
            return spaces.evaluations(recording, spaces.replay(recording, seed, spaces.history_from(others, seed)))

        return spaces.typical([count(recording, seed) for seed in range(3)] for recording in recordings)

    assert typical(warm=False) < 50  # random search takes over 300
    assert typical(warm=True) < 12
