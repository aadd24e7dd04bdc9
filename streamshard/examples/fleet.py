"""Devices that notice their own silence, and sites that keep totals of their devices.

streamshard run streamshard.examples.fleet:app
streamshard produce streamshard.examples.fleet:app Device report meter-1 '{"site": "oslo", "watts": 40}'
streamshard state get streamshard.examples.fleet:app Site oslo
"""

from datetime import datetime, timedelta

from streamshard import App, Entity, op

SILENCE = timedelta(minutes=5)

app = App("fleet", topics=["fleet-alerts"])


@app.entity
class Site(Entity):
    online: int = 0
    offline: int = 0
    watts: int = 0

    @op
    def adjust(self, online: int, offline: int, watts: int) -> None:
        """Each signal takes effect exactly once, so sums of differences never drift."""
        self.online += online
        self.offline += offline
        self.watts += watts


@app.entity
class Device(Entity):
    site: str = ""
    watts: int = 0
    is_online: bool = False
    last_seen: datetime | None = None

    @op
    def report(self, site: str, watts: int) -> None:
        if self.last_seen is not None and not self.is_online:
            self._alert("online")
        self._become(site, watts, is_online=True)
        self.last_seen = self.ctx.message.timestamp
        # The timer is on disk, so it fires also for a device that has left memory.
        self.ctx.send(Device.fall_silent(self.ctx.key), delay=SILENCE, name="silence")

    @op
    def fall_silent(self) -> None:
        self._become(self.site, 0, is_online=False)
        self._alert("offline")

    def _become(self, site: str, watts: int, is_online: bool) -> None:
        if (site, watts, is_online) != (self.site, self.watts, self.is_online):
            self._count(-1)
            self.site, self.watts, self.is_online = site, watts, is_online
            self._count(+1)

    def _count(self, sign: int) -> None:
        if self.site:
            online, offline = (sign, 0) if self.is_online else (0, sign)
            self.ctx.send(Site.adjust(self.site, online, offline, sign * self.watts))

    def _alert(self, status: str) -> None:
        self.ctx.emit("fleet-alerts", {"device": self.ctx.key, "site": self.site, "status": status})
