"""What a reader could not honour, gathered as it goes."""

from shapetune.protocol.transfers import Note

_MOST = 500


class Notes(list[Note]):
    def add(self, field: str, message: str) -> None:
        if len(self) == _MOST:
            self.append(Note(field="the rest", message=f"only the first {_MOST} notes are listed"))
        elif len(self) < _MOST and (note := Note(field=field, message=message)) not in self:
            self.append(note)
