// Dead letters, newest first, with redrive. Listing scans their topic, so it is done only when asked.

import { get, post } from "./api.js";
import { card, empty, fill, h, notice } from "./dom.js";
import { linkTo } from "./finder.js";
import { code, counted, time, value, visible, whole } from "./format.js";

export function lettersView(app) {
  const [list, outcome, title] = [h("div", empty("Loading…")), h("div.stack", { role: "status" }), h("h2", "Dead letters")];
  const filter = h("input", { type: "search", placeholder: "Filter by error or cause", "aria-label": "Filter" });
  const all = h("button.push", { hidden: "", click: () => redriveAll() }, "Redrive all");
  let listed = { total: 0, choice: {} };

  async function load() {
    const choice = filter.value ? { cause: filter.value } : {};
    try {
      const { total, letters } = await get(`v1/dead-letters?${new URLSearchParams(choice)}`);
      listed = { total, choice };
      all.hidden = total === 0;
      fill(title, counted(total, "dead letter"), total > letters.length && `, of which the latest ${letters.length}`);
      const none = empty(choice.cause ? "No dead letter matches." : "No failed message is waiting.");
      fill(list, total ? letters.map((letter) => item(app, letter, redrive)) : none);
    } catch (error) {
      fill(list, notice("bad", error.message));
    }
  }

  async function redrive(choice, button) {
    button.disabled = true;
    try {
      const { sent, obstacles } = await post("v1/dead-letters/redrive", choice);
      fill(
        outcome,
        notice(sent ? "good" : "idle", `Sent ${counted(sent, "dead letter")} again. One that fails again comes back here.`),
        obstacles.map((each) => notice("warn", code(each.position), ` cannot be sent. ${visible(each.reason)}`)),
      );
    } catch (error) {
      fill(outcome, notice("bad", error.message));
    }
    await load();
    button.disabled = false;
  }

  function redriveAll() {
    const question = `Send ${counted(listed.total, "dead letter")} again, and any that match and have failed since?`;
    if (confirm(question)) redrive({ ...listed.choice, all: true }, all);
  }

  const submit = (event) => {
    event.preventDefault();
    load();
  };
  load();
  return h("div.stack", h("form.card.row", { submit }, filter, h("button.primary", "Refresh")), outcome, card([title, all], list));
}

function item(app, letter, redrive) {
  const view = app.workflows.includes(letter.type) ? "workflows" : Object.hasOwn(app.entities, letter.type) && "entities";
  const subject = view && letter.key ? linkTo(view, letter.type, letter.key) : h("span", `${visible(letter.type)} `, code(letter.key ?? ""));
  const button = h("button", { click: () => redrive({ positions: [letter.position] }, button) }, "Redrive");
  return h(
    "article.letter",
    h("div.row", subject, letter.operation && code(letter.operation), h("span.muted.push", time(Date.parse(letter.failed_at))), button),
    h("p.failure", h("b", visible(letter.error)), `: ${visible(letter.cause)}`),
    h(
      "details",
      h("summary", "Message and traceback"),
      letter.message === null ? h("p.muted", `Its ${whole(letter.value_bytes)} bytes are too many, or not JSON.`) : value(letter.message),
      letter.traceback !== "" && h("pre.value", letter.traceback.split("\n").map(visible).join("\n")),
      h("p.small.muted", "Position ", code(letter.position), ", from ", code(letter.source)),
    ),
  );
}
