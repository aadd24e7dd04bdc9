"""Visits to a site: each user's page views, until there is none for half an hour.

The topic `views` holds JSON such as {"user": "ann", "page": "/", "at": "2025-03-14T15:30:00Z"}.
"""

from dataclasses import dataclass
from datetime import datetime, timedelta

from streamshard import App, Entity, Session, SourceContext, op

app = App("visits", topics=["site-visits"])


@dataclass
class View:
    user: str
    page: str
    at: datetime


@app.source("views", start="earliest", time="at", lateness=timedelta(minutes=5))
def route(ctx: SourceContext, view: View) -> None:
    ctx.send(Visit.viewed(view.user, view.page))


@app.entity(window=Session(timedelta(minutes=30)))
class Visit(Entity):
    views: int = 0
    first_page: str = ""
    last_page: str = ""

    @op
    def viewed(self, page: str) -> None:
        """A session gets its messages in the order of their times, however they arrived."""
        self.views += 1
        self.first_page = self.first_page or page
        self.last_page = page

    def on_close(self) -> None:
        row = {"user": self.ctx.key, "start": self.ctx.window.start, "end": self.ctx.window.end}
        pages = {"views": self.views, "first_page": self.first_page, "last_page": self.last_page}
        self.ctx.emit("site-visits", {**row, **pages})
