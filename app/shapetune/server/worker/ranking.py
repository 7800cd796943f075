"""Checked candidates as a ranking's entries, with the code that clients will run."""

from collections.abc import Sequence

from shapetune.devices.protocol import ALIGNMENTS, SHIFT_BYTES
from shapetune.protocol import messages
from shapetune.server.worker.bench import WorkerBench
from shapetune.spec.candidates import Candidate
from shapetune.spec.problem import Problem
from shapetune.spec.problem.coverage import Coverage
from shapetune.spec.problem.resolve import resolve
from shapetune.spec.properties import LANGUAGES
from shapetune.tuning.bounds import roofline_share
from shapetune.tuning.outcome import Outcome

_RUNNERS_UP = 5


class RankingBuilder:
    def __init__(self, problem: Problem, coverage: Coverage, bench: WorkerBench) -> None:
        self.binaries: dict[str, bytes] = {}
        self._problem, self._coverage, self._bench = problem, coverage, bench

    def ranking(self, ranked: Sequence[Outcome], baseline_seconds: float | None) -> list[messages.Winner]:
        """The first few, and after them only those that serve shapes which none before them does."""
        entries = []
        seen: set[object] = set()
        for place, outcome in enumerate(ranked):
            candidate = self._problem.kernel_set.candidates[outcome.name]
            restriction = self._coverage.restriction(candidate)
            is_an_answer = not {None, restriction} & seen
            seen.add(restriction)
            if outcome.seconds and (is_an_answer or place < _RUNNERS_UP):
                share = roofline_share(self._problem.bounds, outcome.seconds)
                entry = messages.Winner.of(
                    outcome,
                    tunable=candidate.kernel.name,
                    params=dict(candidate.params),
                    roofline=share and round(share, 4),
                    speedup=baseline_seconds and round(baseline_seconds / outcome.seconds, 3),
                    optimization_factor=resolve(candidate, self._problem)[1].optimization_factor,
                    requires=[condition.text for condition in candidate.kernel.requires],
                    serves_key=restriction is None,
                    build=self.build(candidate.name, is_an_answer),
                )
                entries.append(entry)
        return entries

    def build(self, name: str, is_an_answer: bool) -> messages.Build | None:
        candidate, kind = self._problem.kernel_set.candidates[name], self._problem.device.kind
        if candidate.kernel.language == "python":
            return None
        # NumPy aligns to 16 bytes only. Knowing that this will do spares clients a copy of every array.
        loose = is_an_answer and kind == "cpu" and self._bench.is_right_when_shifted(name)
        # A client's first-call check runs the reference. One built for a GPU worker's host may not suit the client's.
        reference = self._problem.reference
        is_native = reference.kernel.language in LANGUAGES[kind] and reference.kernel.language != "python"
        built = self._built(reference, ALIGNMENTS[kind], None) if is_native else None
        return self._built(candidate, SHIFT_BYTES if loose else ALIGNMENTS[kind], built)

    def _built(self, candidate: Candidate, alignment: int, reference: messages.Build | None) -> messages.Build:
        unit, binary = self._bench.binary(candidate)
        self.binaries[binary.digest] = binary.code
        symbols = list(binary.symbols)
        return messages.Build(
            digest=binary.digest, symbols=symbols, unit=unit.fingerprint, alignment=alignment, reference=reference
        )
