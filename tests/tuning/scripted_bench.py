"""A bench whose timings are given, for the pure race."""

from shapetune.tuning.outcome import Rejection, Sample, Status


class ScriptedBench:
    """`noise(name, clock)` multiplies each time. The `wrong` fail any check, the `subtle` only a thorough one."""

    def __init__(self, times, wrong=(), subtle=(), crashing=None, noise=lambda name, clock: 1, stops=False):
        self.times, self.wrong, self.subtle, self.noise, self.stops = times, wrong, subtle, noise, stops
        self.crashing = crashing or {}  # name -> the sample at which it does
        self.prepared, self.events, self.now = [], [], 0.0

    def prepare(self, names):
        self.prepared += names

    def duplicate_of(self, name):
        return None

    def sample(self, name, cutoff):
        self.events.append(("sample", name))
        if name in self.crashing and self.count("sample", name) >= self.crashing[name]:
            raise Rejection(Status.RUNTIME_ERROR, "crashed")
        seconds = self.times[name] * self.noise(name, self.now)
        stopped = bool(self.stops and cutoff and seconds > cutoff)
        self.now += cutoff if stopped else seconds
        return Sample(cutoff if stopped else seconds, stopped)

    def check(self, name, thorough):
        self.events.append(("thorough" if thorough else "quick", name))
        self.now += self.times[name]
        if name in self.wrong or (thorough and name in self.subtle):
            raise Rejection(Status.WRONG_RESULT, "wrong")

    def clock(self):
        return self.now

    def count(self, kind, name=None):
        return sum(event[0] == kind and name in (None, event[1]) for event in self.events)
