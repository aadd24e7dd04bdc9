// Finding a workflow's run: by its id, or in a list.

import { go, link } from "./address.js";
import { path, withQuery } from "./api.js";
import { button, card, empty, h, select, table } from "./dom.js";
import { finder, obstacle } from "./finder.js";
import { code, counted, duration, time, visible } from "./format.js";
import { refresh, shown, watch } from "./watch.js";
import { isLive, runView, statePill } from "./workflow.js";

const STATES = ["running", "suspended", "kept", "failed", "cancelled", "completed"];
const ROWS = 100;

export function workflowsView(context, query) {
  const { name, workflows } = context.app;
  if (workflows.length === 0) return empty(`${name} declares no workflow.`);
  const { type = workflows[0], key } = query;
  // A link that names only a state is about every workflow.
  const listed = query.type === undefined && query.state ? workflows : [type];
  const content = obstacle(workflows, type, key, "streamshard workflow show") || (key ? runView(context, { ...query, type }) : listed.map((each) => listing(each, query)));
  return [finder("workflows", workflows, type, key, "Workflow id"), h("div.stack", { key: `${type} ${key}` }, content)];
}

// Listing goes through every run, so it is done again only when asked. With `after`, it pages by id.
function listing(type, { state, after }) {
  const base = path`v1/workflows/${type}`;
  const list = watch(withQuery(base, { state, after: after || null, limit: after === undefined ? null : ROWS }), { timeoutMs: 120_000 });
  const choices = [["", "Any state"], ...STATES.map((each) => [each, each])];
  const filter = select("state", choices, state ?? "", (event) => go("workflows", { type, state: event.target.value || null }));
  const row = (run) => [
    run.id,
    link("workflows", { type, key: run.id }, code(run.id)),
    statePill(run),
    time(run.started_ms),
    isLive(run) ? null : duration(run.changed_ms - run.started_ms),
    h("span.small.failure", visible(run.suspended ?? (run.error ? `${run.error.type}: ${run.error.message}` : ""))),
  ];
  return card(
    [
      h("h2", `Runs of ${type}`),
      h("span.small.muted", list.at && ["as of ", time(list.at)]),
      h("form.push", h("label.row", h("span.muted", "State"), filter)),
      button("", "Refresh", () => refresh(base), { isOff: list.isLoading }),
    ],
    shown(list, ({ workflows, total, next }) => [
      workflows.length ? table(["Id", "State", "Started", "Took", "Cause"], workflows.map(row)) : empty("There is none."),
      h(
        "p.pager",
        total > workflows.length && [h("span", `The latest ${workflows.length} of ${counted(total, "run")}.`), link("workflows", { type, state, after: "" }, "Page through all, by id")],
        after !== undefined && link("workflows", { type, state }, "The latest"),
        next && h("span.next", link("workflows", { type, state, after: next }, "Next")),
      ),
    ]),
  );
}
