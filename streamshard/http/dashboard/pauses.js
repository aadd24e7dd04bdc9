// What is paused, and the app's types, each of which can be paused and resumed.

import { link } from "./address.js";
import { post } from "./api.js";
import { ask } from "./dialog.js";
import { button, card, h, notice, pill, table } from "./dom.js";
import { time, total, visible } from "./format.js";
import { countOf } from "./health.js";

const OPERATOR = "operator";

// An empty name is the whole app.
function change(verb, name, appName) {
  const [isPause, what] = [verb === "Pause", name || `all of ${appName}`];
  const effect = isPause ? "Its input and timers wait until it is resumed, and nothing is lost. Calls time out meanwhile." : "What has waited runs, in its order.";
  return ask(`${verb} ${what}?`, () => ({
    question: h("p", effect),
    verb,
    async act() {
      const { paused } = await post(`v1/${verb.toLowerCase()}`, { type: name || null, by: "dashboard" });
      const left = [...new Set(paused.map((hold) => hold.name || "the whole app"))].join(", ");
      return notice("good", isPause ? `Paused ${what}.` : `Resumed ${what}.${left && ` Still paused: ${left}.`}`);
    },
  }));
}

export const pauseNotices = ({ app, paused }) =>
  paused.map((hold) =>
    h(
      "div.notice.warn.row",
      { key: `${hold.holder} ${hold.name}` },
      h("span", h("b", `${hold.name || "The app"} is paused,`), ` by ${visible(hold.by)}`, hold.holder !== OPERATOR && ` for a ${hold.holder}`, " since ", time(hold.at_ms), "."),
      hold.holder === OPERATOR && button("push", "Resume", () => change("Resume", hold.name, app), { label: `Resume ${hold.name || "the app"} now` }),
    ),
  );

export function typesCard(app, { paused, shards }) {
  const isHeld = (name) => paused.some((hold) => hold.name === name);
  const toggle = (selector, name, suffix = "") => {
    const verb = isHeld(name) ? "Resume" : "Pause";
    const options = { label: `${verb} ${name || "the app"}`, isOff: name !== "" && isHeld("") };
    return button(selector, verb + suffix, () => change(verb, name, app.name), options);
  };
  const stored = (name) => total(shards.filter((shard) => shard.role === app.roles[name]), countOf(name));
  const row = (name, label, kind, count) => [name, [label, (isHeld(name) || isHeld("")) && [" ", pill("warn", "paused")]], kind, count, toggle("slim", name)];
  return card(
    ["Types", toggle("push.slim", "", " the app")],
    table(
      ["Name", "Kind", "Keys stored#", "#"],
      [
        ...Object.keys(app.entities).map((type) => row(type, link("entities", { type }, type), app.windowed.includes(type) ? "windows" : "entity", stored(type))),
        ...app.workflows.map((type) => row(type, link("workflows", { type }, type), "workflow")),
        ...app.sources.map((topic) => row(topic, topic, "source")),
      ],
    ),
  );
}
