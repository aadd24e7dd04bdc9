"""The smallest app: one counter for each key.

streamshard run streamshard.examples.counter:app
streamshard call streamshard.examples.counter:app Counter add visits '{"amount": 2}'
"""

from streamshard import App, Entity, op

app = App("counter")


@app.entity
class Counter(Entity):
    total: int = 0

    @op
    def add(self, amount: int = 1) -> int:
        self.total += amount
        return self.total

    @op
    def reset(self) -> None:
        self.ctx.delete()
