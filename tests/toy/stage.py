"""A stage for toy graphs: it joins its inputs, its settings and whatever its world holds."""

from dataclasses import dataclass, field

from evibag.stages.values.rows import Row
from evibag.stages.values.settings import World
from evibag.stages.values.task import Port

TEXT = Port("text.txt")


class Word(Row):
    word: str


@dataclass
class Weather(World):
    now: str
    visits: list = field(default_factory=list)

    def still_holds(self, recorded):
        return recorded.notes["then"] == self.now


def run(task, weather=None):
    parts = [task.objects.read(digest).decode() for digest in task.digests(TEXT)] + [task.settings(Word).word.lower()]
    if weather:
        weather.visits.append(weather.now)
        parts.append(task.notes.setdefault("then", weather.now))
    task.give(TEXT, task.objects.put(f"({' '.join(parts)})".encode()))
