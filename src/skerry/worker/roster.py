"""Which requests the worker should have, and which one is to blame when it keeps dying."""

from dataclasses import dataclass

from skerry.worker.ticket import Ticket

WORKER_CHOICES = 64  # enough to keep it busy; a longer queue would only slow its scheduler
DEATHS_TO_SUSPECT = 2
DEATHS_TO_FAIL = 3


@dataclass
class Entry:
    ticket: Ticket
    sent: bool = False
    answered: bool = False
    # Both since its last token.
    deaths: int = 0
    deaths_alone: int = 0

    @property
    def suspect(self) -> bool:
        return self.deaths >= DEATHS_TO_SUSPECT

    @property
    def choices(self) -> int:
        return len(self.ticket.submission.outputs)


class Roster:
    """After a death all requests go on together. Those that then see another without getting a
    token are suspects: they go first, one at a time, each until it gets a token or is failed.
    """

    def __init__(self) -> None:
        self.entries: dict[int, Entry] = {}  # by request, oldest first

    @property
    def has_suspects(self) -> bool:
        return any(entry.suspect for entry in self.entries.values())

    def pardon(self) -> None:
        """The deaths so far had another cause."""
        for entry in self.entries.values():
            entry.deaths = entry.deaths_alone = 0

    def take_unsent(self) -> list[Ticket]:
        """The requests to send now."""
        entries = self.entries.values()
        if suspects := [entry for entry in entries if entry.suspect]:
            chosen = [] if any(entry.sent for entry in suspects) else suspects[:1]
        else:
            chosen = []
            choices = sum(entry.choices for entry in entries if entry.sent)
            for entry in entries:
                if not entry.sent and choices < WORKER_CHOICES:
                    chosen.append(entry)
                    choices += entry.choices
        for entry in chosen:
            entry.sent = True
        return [entry.ticket for entry in chosen]

    def note_death(self) -> Ticket | None:
        """Takes every request back. Returns the one that must now fail, if any."""
        present = [entry for entry in self.entries.values() if entry.sent]
        for entry in present:
            entry.sent = False
            entry.deaths += 1
        match present:
            case [alone]:
                alone.deaths_alone += 1
                if alone.deaths_alone >= DEATHS_TO_FAIL:
                    return self.entries.pop(alone.ticket.submission.request).ticket
        return None
