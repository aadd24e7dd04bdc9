// One run: what it waits for, its locks, its steps, and how it ended.

import { subject } from "./address.js";
import { path, post } from "./api.js";
import { ask } from "./dialog.js";
import { button, card, field, h, notice, pill, table } from "./dom.js";
import { code, duration, lines, time, visible } from "./format.js";
import { value } from "./json.js";
import { stepsCard, waitingCard } from "./timeline.js";
import { shown, watch } from "./watch.js";

const TONES = { running: "busy", completed: "good", failed: "bad", suspended: "warn", cancelled: "warn" };

export const isLive = (run) => ["running", "suspended"].includes(run.state);

export const statePill = (run) => pill(TONES[run.state] ?? "idle", run.kept ? "failed, and kept" : run.state);

export function runView({ app, now }, query) {
  const { type, key } = query;
  const url = path`v1/workflows/${type}/${key}`;
  const source = watch(`${url}?traceback=true&timeout=5`, { everyMs: 1000 });
  const run = source.data;
  const title = h(
    "div.title.row",
    h("h2.heading", h("span.muted", `${type} `), code(key)),
    source.isStale ? pill("bad", "no answer") : run && statePill(run),
    run?.started_ms != null && h("span.muted", "Started ", time(run.started_ms), !isLive(run) && `, took ${duration(run.changed_ms - run.started_ms)}`),
    h("span.actions.row.push", run && actions(url, `${type} ${visible(key)}`, run)),
  );
  return [
    title,
    shown(source, () => [
      h("div.notices.stack", notices(run)),
      waitingCard(app, run, now),
      run.locks.length > 0 && card("Locks", shown(watch(`${url}/locks?timeout=5`, { everyMs: 1500 }), ({ locks }) => lockTable(app, locks))),
      h(
        "div.columns",
        run.started_ms != null && card("Arguments", run.arguments === null ? h("p.muted", "They are no longer kept.") : value(run, "arguments")),
        run.state === "completed" && card("Result", value(run, "result")),
      ),
      stepsCard(app, url, query, run, isLive(run) ? now : null),
      run.error?.traceback && card("Traceback", h("pre.value", lines(run.error.traceback))),
    ]),
  ];
}

function notices(run) {
  const events = Object.entries(run.events).map(([name, count]) => `${name} (${count})`);
  return [
    run.suspended && notice("warn", h("b", "Suspended. "), visible(run.suspended)),
    run.error && notice("bad", h("b", visible(run.error.type)), `: ${visible(run.error.message)}`),
    run.cancel_requested && isLive(run) && notice("warn", "It was cancelled, and has yet to end."),
    events.length > 0 && notice("idle", `Events that it has not consumed: ${events.join(", ")}.`),
  ];
}

function lockTable(app, locks) {
  const holder = (lock) => {
    if (lock.held) return "this run";
    if (lock.holder) return subject(app, lock.holder.workflow, lock.holder.id);
    return lock.answered ? "nobody" : "unknown: the entity does not answer";
  };
  const row = (lock) => [`${lock.entity} ${lock.key}`, subject(app, lock.entity, lock.key), lock.held ? pill("good", "holds it") : pill("warn", "waits for it"), holder(lock)];
  return table(["Entity", "This run", "Held by"], locks.map(row));
}

function actions(url, name, run) {
  const action = (verb, order, question, done, unchanged, { isGrave = false, body = () => ({}) } = {}) =>
    h(
      "span",
      { key: order },
      button("", verb, () =>
        ask(`${verb}: ${name}`, () => ({
          question,
          verb,
          isGrave,
          async act(form) {
            const { result } = await post(`${url}/${order}`, body(form));
            return notice(result ? "good" : "warn", result ? done : unchanged);
          },
        })),
      ),
    );
  const step = h("input", { name: "step", type: "number", min: 0, max: run.steps, placeholder: "where it failed" });
  const retry = [h("p", "It goes on from the failure, under the code that runs now. From a step, it repeats that one and all later ones."), field("From step", step)];
  const fromStep = ({ elements }) => (elements.step.value === "" ? {} : { from_step: Number(elements.step.value) });
  return [
    run.state === "failed" && action("Retry", "retry", retry, "It was retried.", "It had not failed any more, so nothing changed.", { body: fromStep }),
    isLive(run) &&
      action("Cancel the run", "cancel", h("p", "Its code gets the cancel where it waits, and an open transaction is undone."), "It was told to cancel.", "It had already ended.", { isGrave: true }),
    !isLive(run) &&
      run.state !== "absent" &&
      action("Delete", "delete", h("p", "Its result and its history go for good, and its id can start a new run."), "It was deleted.", "It was already gone.", { isGrave: true }),
  ];
}
