"""What a reader could not honour, gathered as it goes."""

from shapetune.interchange.messages import Note


class Notes(list[Note]):
    def add(self, field: str, message: str) -> None:
        if (note := Note(field=field, message=message)) not in self:
            self.append(note)
