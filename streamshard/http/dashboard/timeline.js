// A run's steps in time. Only a step whose effect stands is green.

import { link, subject } from "./address.js";
import { card, empty, h, pill } from "./dom.js";
import { UNKNOWN, code, counted, duration, time, visible, whole } from "./format.js";
import { line } from "./json.js";
import { shown, watch } from "./watch.js";

const ROWS = 100;
const OUTCOMES = {
  done: ["good", "done"],
  failed: ["bad", "failed"],
  "timed out": ["warn", "timed out"],
  undone: ["void", "undone"],
  cancelled: ["void", "cancelled"],
  lost: ["void", "lost a race"],
};
const INSTANT = ["send", "emit", "release"];

// However old they are, and whichever page of steps is shown.
export function waitingCard(app, run, nowMs) {
  const item = (step) =>
    h(
      "li",
      { key: step.step },
      h("b", `Step ${step.step}: ${step.kind} `),
      what(app, step),
      h("span.muted", step.at_ms && [" since ", time(step.at_ms), `, for ${duration(nowMs - step.at_ms)}`], step.due_ms && [", until ", time(step.due_ms)]),
      step.limit && h("p.small", "It waits for a permit of the limit ", code(step.limit), "."),
      step.error && h("p.small.failure", `Failed ${counted(step.failures, "time")}. ${visible(step.error)}`),
    );
  const isFull = run.waiting_for.length >= ROWS;
  return run.waiting_for.length > 0 && card(["Waiting for", isFull && h("span.muted", `the first ${ROWS} steps that are out`)], h("ul.waiting", run.waiting_for.map(item)));
}

// `nowMs` is null once the run has ended.
export function stepsCard(app, url, { type, key, from }, run, nowMs) {
  const first = Number.parseInt(from);
  const to = (step, text) => h("span", { key: text }, link("workflows", { type, key, from: step }, text));
  function draw(steps) {
    if (steps.length === 0 && first > 0) return empty("It has no such step. ", to(null, "The latest"));
    if (steps.length === 0) return empty(run.steps ? `It made ${counted(run.steps, "step")}, which are no longer kept.` : "It has made no step.");
    const [start, stop] = [steps[0].step, steps.at(-1).step + 1];
    return [
      timeline(app, run, steps, nowMs),
      steps.length < run.steps &&
        h(
          "p.pager",
          h("span", `Steps ${whole(start)} to ${whole(stop - 1)}, of ${whole(run.steps)}.`),
          start > 0 && [to(0, "The first"), to(Math.max(start - ROWS, 0), "Earlier")],
          stop < run.steps && [to(stop, "Later"), to(null, "The latest")],
        ),
    ];
  }
  const page = first >= 0 && watch(`${url}/history?first=${first}&timeout=10`, { everyMs: 3000 });
  return card("Steps", page ? shown(page, ({ result }) => draw(result.slice(0, ROWS))) : h("div.stack", draw(run.history)));
}

function timeline(app, run, steps, nowMs) {
  const waiting = new Map(run.waiting_for.map((step) => [step.step, step]));
  const isOut = (step) => step.outcome === null && nowMs !== null;
  const endOf = (step) => (isOut(step) ? nowMs : (step.ended_ms ?? (INSTANT.includes(step.kind) ? step.at_ms : null)));
  const times = steps.flatMap((step) => [step.at_ms, endOf(step)]).filter(Boolean);
  const [startMs, endMs] = [Math.min(...times), Math.max(...times)];
  const share = (ms) => (ms - startMs) / Math.max(1, endMs - startMs);
  const rolledBack = inUndoneTransactions(steps);
  const lookOf = (step) => {
    if (isOut(step)) return ["busy", "waiting"];
    if (step.outcome === "done" && rolledBack.has(step)) return ["idle", step.kind === "release" ? "rolled back" : "done"];
    return OUTCOMES[step.outcome] ?? ["idle", "no answer"];
  };
  const row = (step) => {
    const [tone, outcome] = lookOf(step);
    const [fromMs, toMs] = [step.at_ms, endOf(step)];
    const bar = fromMs && { left: `calc((100% - 6px) * ${share(fromMs)})`, width: `${100 * (share(toMs ?? fromMs) - share(fromMs))}%` };
    return h(
      `li.${tone}`,
      { key: step.step },
      h("span.position.muted", step.step),
      h("span.what", h("span.kind", step.is_undo ? `undo ${step.kind}` : step.kind), what(app, step)),
      h("span.outcome", pill(tone, outcome)),
      h("div.track", { title: fromMs && new Date(fromMs).toISOString() }, bar && h("i", { style: bar })),
      h("span.took.muted", fromMs && toMs ? duration(toMs - fromMs) : UNKNOWN),
      particulars(step, waiting.get(step.step)),
    );
  };
  return h("ol.timeline", steps.map(row));
}

// Its sleeps, waits and `ctx.run` steps did happen, but they are no success.
function inUndoneTransactions(steps) {
  let isInside = false;
  return new Set(
    steps.filter((step) => {
      isInside ||= step.kind === "transaction" && step.outcome === "undone";
      const result = isInside;
      isInside &&= step.kind !== "release";
      return result;
    }),
  );
}

function what(app, { kind, name, key }) {
  const [type, operation] = name.split(".");
  const isAddressed = ["call", "send", "child"].includes(kind) && key;
  if (isAddressed) return [subject(app, type, key), " ", Object.hasOwn(app.entities, type) && operation && code(operation)];
  return [name && code(name), " ", key && h("code", visible(key))];
}

function particulars(step, pending) {
  const error = pending?.error ?? step.error;
  const hasArguments = step.arguments !== null && (typeof step.arguments !== "object" || Object.keys(step.arguments).length > 0);
  const parts = [
    hasArguments && h("span.given", line(step, "arguments")),
    step.result !== null && h("span.result", "→ ", line(step, "result")),
    step.attempts > 1 && h("span", counted(step.attempts, "attempt")),
    error && h("span.failure", visible(error)),
  ].filter(Boolean);
  return parts.length > 0 && h("div.particulars.small", parts);
}
