"""The set that a command is given: a registered one's name, or a file."""

from shapetune import client as sdk
from shapetune.cli.arguments import document_in
from shapetune.cli.failure import BAD_INPUT, Failure
from shapetune.spec.errors import SpecError
from shapetune.spec.kernel_set import KernelSet


class GivenSet:
    """A command `read`s it, checks its own arguments, `store`s it, and calls `make_current` once it has tuned. The
    last two do nothing to a registered set. The check comes first because a set's first version is current as soon
    as it is stored."""

    def __init__(self, set_or_file: str, version: str | None) -> None:
        document = document_in(set_or_file)
        if document is not None and version:
            raise Failure("a file is a version of its own, so it does not go with --version", BAD_INPUT)
        self._file = None if document is None else KernelSet.parse(document)
        self.name, self._version = (self._file.name, self._file.version) if self._file else (set_or_file, version)
        self.is_a_file = self._file is not None

    def read(self, client: sdk.Client) -> KernelSet:
        if self._file:
            return self._file
        stored = client.get_set(self.name, version=self._version)
        if stored.kind == "functions":
            raise SpecError("set", f"{stored.name} is a set of functions, which only the programs that call it can run")
        self._version = stored.version
        return KernelSet.stored(stored.document, stored.version)

    def store(self, client: sdk.Client) -> str | None:
        """Returns its version."""
        if self._file:
            self._version = client.register(self._file.document, current=False).version
        return self._version

    def make_current(self, client: sdk.Client) -> None:
        if self._file:
            client.register(self._file.document)

    def waits_to_be_current(self, client: sdk.Client) -> bool:
        return self.is_a_file and client.get_set(self.name).version != self._version

    def other_version(self, client: sdk.Client, wanted: str) -> str:
        """To a file that is not current yet, `previous` is the version that it will replace."""
        is_the_current = wanted == "previous" and self.waits_to_be_current(client)
        return client.get_set(self.name, version=None if is_the_current else wanted).version
