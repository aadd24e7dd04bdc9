// One workflow: what it waits for, its steps as a timeline, and how it ended.

import { get, path, poll } from "./api.js";
import { card, empty, fill, h, notice, pill, show, table } from "./dom.js";
import { activeKeys, addressOf, finder, isUnreachable, linkTo } from "./finder.js";
import { code, counted, duration, line, time, value, visible } from "./format.js";

const STATE_TONES = { running: "busy", completed: "good", failed: "bad", suspended: "warn", cancelled: "warn" };
const OUTCOME_TONES = { done: "good", failed: "bad", "timed out": "warn" };

export function workflowView(app, query, signal) {
  if (app.workflows.length === 0) return empty(`${app.name} declares no workflow.`);
  const type = query.get("type") ?? app.workflows[0];
  const id = query.get("key") ?? "";
  const form = finder("workflows", app.workflows, type, id, "Workflow id");
  return h("div.stack", form, id ? details(app, type, id, signal) : [activeKeys("workflows", type, signal), listing(type)]);
}

// Listing scans a topic, so it is done only when asked.
function listing(type) {
  const list = h("div", h("p.muted", "Those that run, and those that have ended and are still retained."));
  const options = ["", ...Object.keys(STATE_TONES)].map((state) => h("option", { value: state }, state || "any state"));
  const select = h("select.push", { "aria-label": "State" }, options);
  const row = (run) => [
    h("a", { href: addressOf("workflows", type, run.id) }, code(run.id)),
    pill(STATE_TONES[run.state], run.state),
    time(run.started_ms),
    isLive(run) ? "" : duration(run.changed_ms - run.started_ms),
  ];
  const button = h("button", { click: load }, "List");
  async function load() {
    button.disabled = true;
    try {
      const { total, workflows } = await get(path`v1/workflows/${type}` + (select.value && `?state=${select.value}`));
      const more = total > workflows.length && empty(`And ${counted(total - workflows.length, "earlier one")}.`);
      fill(list, total ? table(["Id", "State", "Started", "Took"], workflows.map(row)) : empty("There is none."), more);
    } catch (error) {
      fill(list, notice("bad", visible(error.message)));
    }
    button.disabled = false;
  }
  return card([h("h2", "Latest"), select, button], list);
}

function details(app, type, id, signal) {
  if (isUnreachable(id)) return notice("warn", "A browser cannot ask for this id. Use streamshard workflow show.");
  const [heading, facts, steps] = [h("div.row"), h("div.stack"), h("div.stack", empty("Loading…"))];
  let bars = [];
  poll(signal, 1000, async () => {
    let status;
    try {
      status = await get(path`v1/workflows/${type}/${id}?timeout=5`);
    } catch (error) {
      status = { state: error.status === 404 ? "absent" : "no answer", problem: error.message, history: [] };
    }
    show(heading, [status.state, status.started_ms, status.changed_ms], () => title(type, id, status));
    show(facts, status, () => (status.problem ? notice("bad", visible(status.problem)) : describe(status)));
    show(steps, status, () => !status.problem && card("Steps", timeline(app, status, (bars = []))));
    stretch(bars, isLive(status) ? Math.max(Date.now(), status.changed_ms) : status.changed_ms);
  });
  return [heading, facts, steps];
}

const isLive = (status) => ["running", "suspended"].includes(status.state);

function title(type, id, status) {
  const took = () => !isLive(status) && `, took ${duration(status.changed_ms - status.started_ms)}`;
  return [
    h("h2.heading", h("span.muted", `${type} `), h("bdi", visible(id))),
    pill(STATE_TONES[status.state] ?? "idle", status.state),
    status.started_ms != null && h("span.muted.push", "Started ", time(status.started_ms), took()),
  ];
}

function describe(status) {
  const locks = status.locks.map((lock, index) => [index ? ", " : " ", linkTo("entities", lock.entity, lock.key)]);
  const events = Object.entries(status.events).map(([name, count]) => `${name} (${count})`);
  return [
    status.suspended && notice("warn", h("b", "Suspended. "), visible(status.suspended)),
    status.error && notice("bad", h("b", visible(status.error.type)), `: ${visible(status.error.message)}`),
    status.cancel_requested && isLive(status) && notice("warn", "It was cancelled, and has yet to end."),
    locks.length > 0 && notice("busy", status.locks[0].held ? "It holds the locks of" : "It waits for the locks of", locks, "."),
    events.length > 0 && notice("idle", `Events that it has not consumed: ${events.join(", ")}.`),
    status.state === "completed" && card("Result", value(status.result)),
  ];
}

function timeline(app, status, bars) {
  const steps = status.history;
  if (steps.length === 0) {
    return empty(status.steps ? `It made ${counted(status.steps, "step")}. A workflow keeps none once it has completed.` : "It has made no step.");
  }
  const waiting = new Map(status.waiting_for.map((step) => [step.step, step]));
  const rows = steps.map((step) => {
    const pending = waiting.get(step.step);
    const fromMs = step.at_ms ?? status.started_ms;
    const [bar, took] = [h("i"), h("span.took.muted.number")];
    bars.push({ bar, took, fromMs, toMs: pending ? null : (step.ended_ms ?? fromMs) });
    return h(
      `li.${pending ? "busy" : (OUTCOME_TONES[step.outcome] ?? "idle")}`,
      h("span.muted.number", String(step.step)),
      h("span", h("span.kind", step.kind), subject(app, step)),
      h("div.track", bar),
      took,
      outcome(step, pending),
    );
  });
  return [steps[0].step > 1 && status.steps > steps.length && empty("Earlier steps are not shown."), h("ol.timeline", rows)];
}

// Time moves only the bars, so that a selection or a click on the rest survives it.
function stretch(bars, nowMs) {
  const share = (ms) => (ms - bars[0].fromMs) / Math.max(1, nowMs - bars[0].fromMs);
  for (const { bar, took, fromMs, toMs } of bars) {
    bar.style.left = `calc((100% - 6px) * ${share(fromMs)})`;
    bar.style.width = `${100 * (share(toMs ?? nowMs) - share(fromMs))}%`;
    fill(took, toMs === null && "waiting ", duration((toMs ?? nowMs) - fromMs));
  }
}

function subject(app, { name, key }) {
  const [type, operation] = name.split(".");
  const view = app.workflows.includes(type) ? "workflows" : Object.hasOwn(app.entities, type) && "entities";
  if (view && key) return [linkTo(view, type, key), " ", view === "entities" && operation && code(operation)];
  return [name && code(name), " ", key && code(key)];
}

function outcome(step, pending) {
  const error = pending?.error ?? step.error;
  const parts = [
    error && h("span.failure", pending?.failures && `Failed ${counted(pending.failures, "time")}. `, visible(error), " "),
    pending?.due_ms && h("span.muted", "Until ", time(pending.due_ms)),
    step.outcome === "timed out" && h("span.muted", "Timed out"),
    step.result != null && h("code.muted", `→ ${line(step.result)}`),
  ].filter(Boolean);
  return parts.length > 0 && h("p.outcome.small", parts);
}
