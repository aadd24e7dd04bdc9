"""Trace context through the production engine, into OpenTelemetry's own SDK."""

import asyncio

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.sdk.trace.sampling import ALWAYS_ON

from streamshard import App, Context, Entity, OperationError, Record, SourceContext, op
from streamshard.telemetry.spans import OpenTelemetryTracer
from streamshard.testing import Cluster

app = App("traced", shards=3, topics=["seen"])
TRACE_ID = "0af7651916cd43dd8448eb211c80319c"
PARENT = f"00-{TRACE_ID}-b7ad6b7169203331-01"


class SoldOut(OperationError): ...


@app.entity
class Seat(Entity):
    holds: int = 0

    @op
    def hold(self) -> None:
        self.holds += 1
        self.ctx.send(Seat.release(self.ctx.key), delay=600, name="expiry")

    @op
    def release(self) -> None:
        self.holds -= 1

    @op
    def refuse(self) -> None:
        raise SoldOut("no seats")

    @op
    async def current_span(self) -> str:
        await asyncio.sleep(1)
        return f"{trace.get_current_span().get_span_context().span_id:x}"

    @op
    def look_at_trace(self) -> None:
        current = trace.get_current_span().get_span_context()
        self.ctx.emit("seen", [f"{current.trace_id:032x}", current.trace_flags.sampled])

    @op
    def book_later(self) -> None:
        self.ctx.send(book("later", self.ctx.key), delay=60)


async def charge() -> None:
    pass


@app.workflow
async def book(ctx: Context, seat: str) -> None:
    await ctx.call(Seat.hold(seat))
    await ctx.sleep(60)
    await ctx.run(charge)
    ctx.send(Seat.current_span("other"))


@app.source("requests", start="earliest")
def route(ctx: SourceContext, record: Record) -> None:
    ctx.send(Seat.release("sourced"))


@pytest.fixture
def exported():
    return InMemorySpanExporter()


@pytest.fixture
def provider(exported):
    made = TracerProvider(shutdown_on_exit=False)
    made.add_span_processor(SimpleSpanProcessor(exported))
    return made


@pytest.fixture
def cluster(provider):
    with Cluster(app, tracer=OpenTelemetryTracer(provider)) as opened:
        yield opened


@pytest.fixture
def checkout(provider):
    return lambda: provider.get_tracer("test").start_as_current_span("checkout")


def ancestry(exported, name):
    """The names from the root down to the one span of this name."""
    spans = {span.context.span_id: span for span in exported.get_finished_spans()}
    (span,) = (span for span in spans.values() if span.name == name)
    names = [span.name]
    while span.parent is not None:
        span = spans[span.parent.span_id]
        names.insert(0, span.name)
    return names


def test_one_trace_runs_from_a_client_through_a_workflow_its_entities_and_a_timer(
    cluster, exported, checkout
):
    with checkout() as root:
        cluster.send(book("b-1", "12A"))
    cluster.restart(crash=True, lose_disks=True)
    cluster.advance(600)
    assert {span.context.trace_id for span in exported.get_finished_spans()} == {root.context.trace_id}
    workflow = ["checkout", "book.start"]
    assert ancestry(exported, "process Seat.release") == [
        *workflow,
        "process Seat.hold",
        "process Seat.release",
    ]
    assert ancestry(exported, "process Seat.current_span") == [*workflow, "process Seat.current_span"]
    for name in ("book.charge", "book.end"):
        assert ancestry(exported, name) == [*workflow, name]


def test_context_follows_a_delayed_start_of_a_workflow(cluster, exported, checkout):
    with checkout():
        cluster.send(Seat.book_later("12A"))
    cluster.advance(60)
    assert ancestry(exported, "process Seat.hold")[:3] == [
        "checkout",
        "process Seat.book_later",
        "book.start",
    ]


def test_message_without_context_creates_no_span_even_after_one_with_it(cluster, exported, checkout):
    with checkout():
        cluster.send(Seat.release("12A"))
    exported.clear()
    cluster.send(book("b-1", "12A"))
    cluster.advance(600)
    assert cluster.read(Seat, "12A").holds == -1
    assert exported.get_finished_spans() == ()


@pytest.mark.parametrize(
    "parent",
    [
        *("", "nonsense", PARENT[:-1], PARENT.upper(), PARENT.replace(TRACE_ID, "0" * 32), b"\xff", None),
        *("ff" + PARENT[2:], f"00-{TRACE_ID}-{'0' * 16}-01", PARENT + "0", PARENT.replace("-", "0")),
    ],
)
def test_malformed_context_creates_no_span_and_the_message_is_applied(cluster, exported, parent):
    cluster.feed("traced.Seat", {"op": "hold"}, key="12A", headers={"traceparent": parent})
    assert cluster.read(Seat, "12A").holds == 1
    assert exported.get_finished_spans() == ()


def test_context_of_another_producer_is_followed_also_through_a_source(cluster, exported):
    headers = {"traceparent": PARENT, "tracestate": "vendor=7"}
    cluster.feed("traced.Seat", {"op": "release"}, key="12A", headers=headers)
    cluster.feed("requests", b"", headers=headers)
    contexts = [span.context for span in exported.get_finished_spans()]
    assert [(f"{each.trace_id:032x}", each.trace_state["vendor"]) for each in contexts] == [
        (TRACE_ID, "7")
    ] * 2


def test_unsampled_context_is_not_recorded(cluster, exported):
    cluster.feed("traced.Seat", {"op": "hold"}, key="12A", headers={"traceparent": PARENT[:-1] + "0"})
    cluster.advance(600)
    assert exported.get_finished_spans() == ()


def test_unsampled_context_is_current_in_its_operation_and_in_no_other(cluster):
    for headers in ({"traceparent": PARENT[:-1] + "0"}, None):
        cluster.feed("traced.Seat", {"op": "look_at_trace"}, key="12A", headers=headers)
    assert cluster.emitted("seen") == [[TRACE_ID, False], ["0" * 32, False]]


def test_sampler_that_ignores_the_parent_records_an_unsampled_context(exported):
    provider = TracerProvider(ALWAYS_ON, shutdown_on_exit=False)
    provider.add_span_processor(SimpleSpanProcessor(exported))
    with Cluster(app, tracer=OpenTelemetryTracer(provider)) as cluster:
        cluster.feed("traced.Seat", {"op": "release"}, key="12A", headers={"traceparent": PARENT[:-1] + "0"})
    assert [span.name for span in exported.get_finished_spans()] == ["process Seat.release"]


def test_span_follows_the_messaging_conventions_and_is_current_in_the_operation(cluster, exported, checkout):
    with checkout():
        current = cluster.call(Seat.current_span("12A"), id="m-1")
    span = exported.get_finished_spans()[0]
    assert (f"{span.context.span_id:x}", span.kind) == (current, trace.SpanKind.CONSUMER)
    assert dict(span.attributes) == {
        "messaging.system": "kafka",
        "messaging.operation.type": "process",
        "messaging.operation.name": "process",
        "messaging.destination.name": "traced.Seat",
        "messaging.destination.partition.id": str(cluster.core.shard_of("12A")),
        "messaging.kafka.offset": 0,
        "messaging.kafka.message.key": "12A",
        "messaging.message.id": "m-1",
    }


def test_failed_operation_marks_its_span(cluster, exported, checkout):
    with checkout(), pytest.raises(SoldOut):
        cluster.call(Seat.refuse("12A"))
    span = exported.get_finished_spans()[0]
    assert (span.status.status_code, span.attributes["error.type"]) == (trace.StatusCode.ERROR, "SoldOut")
    assert span.events[0].attributes["exception.message"] == "no seats"
