"""A kept or suspended run that a test never looks at fails that test, as a dead letter does."""

from collections.abc import Iterable
from functools import cached_property
from typing import Any

from streamshard.client import Client
from streamshard.client.status import WorkflowSummary
from streamshard.codec import parse_json
from streamshard.wire.messages import RETRY
from streamshard.wire.reports import RegionReport

_SHOWN = 10


class WatchesRuns(Client):
    def kept_runs(self) -> list[WorkflowSummary]:
        """Those that failed unexpectedly, and have not been retried or deleted."""
        return list(self.workflows(state="kept"))

    def suspended_runs(self) -> list[WorkflowSummary]:
        """Those whose code does not replay."""
        return list(self.workflows(state="suspended"))

    def workflows(self, *args: Any, **kwargs: Any) -> Any:
        return map(self._note_listed, super().workflows(*args, **kwargs))

    @cached_property
    def _seen_runs(self) -> set[tuple[str, str]]:
        return set()

    def _note_listed(self, run: WorkflowSummary) -> WorkflowSummary:
        if run.kept or run.suspended:
            self._seen_runs.add((run.workflow, run.id))
        return run

    def _request(self, type_name: str, key: str, value: bytes, *args: Any) -> bytes:
        is_workflow = self.core.app is not None and type_name not in self.core.app.entities
        try:
            reply = super()._request(type_name, key, value, *args)
        except TimeoutError as error:
            if is_workflow and (why := self._suspension(type_name, key, value)):
                raise TimeoutError(f"{type_name} {key!r} is suspended. {why}") from error
            raise
        if is_workflow and reply.startswith(b"{"):
            answer = parse_json(reply)
            status = answer["result"] if isinstance(answer.get("result"), dict) else {}
            if "error" in answer or status.get("kept") or status.get("suspended"):
                self._seen_runs.add((type_name, key))
            elif value.startswith(b'{"op":"%b"' % RETRY.encode()) and answer["result"]:
                self._seen_runs.discard((type_name, key))
        return reply

    def _suspension(self, type_name: str, key: str, value: bytes) -> str | None:
        if value.startswith(b'{"op":"$') and not value.startswith(b'{"op":"$result"'):
            return None
        why: str | None = getattr(self.status(type_name, key), "suspended", None)
        return why

    def _check_runs(self, reports: Iterable[RegionReport]) -> None:
        __tracebackhide__ = True
        counts = [shard.counts for report in reports for shard in report.shards]
        if not any(each.get("$kept") or each.get("$suspended") for each in counts):
            return
        seen = set(self._seen_runs)
        if unseen := [r for r in self.kept_runs() + self.suspended_runs() if (r.workflow, r.id) not in seen]:
            lines = [f"{len(unseen)} run(s) that the test never read with kept_runs() or suspended_runs():"]
            for run in unseen[:_SHOWN]:
                problem = f"{run.error.type}: {run.error.message}" if run.error else run.suspended
                lines.append(f"  {run.workflow} {run.id!r} is {run.state}: {problem}")
            raise AssertionError(
                "\n".join([*lines, unseen[0].error.traceback if unseen[0].error else ""]).rstrip()
            )
