// The frame: the token, the tabs, and the watch on the cluster that outlives the views.

import { addressOf, here } from "./address.js";
import { hasToken, setToken } from "./api.js";
import { busiestView } from "./busiest.js";
import { button, h, notice, patch, pill } from "./dom.js";
import { entityView } from "./entity.js";
import { duration, time, visible } from "./format.js";
import { verdict } from "./health.js";
import { lettersView } from "./letters.js";
import { animateHandoffs } from "./map.js";
import { overview } from "./overview.js";
import { record } from "./plot.js";
import { shardsView } from "./shards.js";
import { signInView } from "./signin.js";
import { forgetUnasked, shown, tick, watch } from "./watch.js";
import { workflowsView } from "./workflows.js";

const VIEWS = new Map([
  ["", ["Overview", overview]],
  ["shards", ["Shards", shardsView]],
  ["busiest", ["Busiest", busiestView]],
  ["entities", ["Entities", entityView]],
  ["workflows", ["Workflows", workflowsView]],
  ["dead-letters", ["Dead letters", lettersView]],
]);
const TICK_MS = 100;

const page = document.getElementById("page");
let signingIn = null;

function draw() {
  animateHandoffs(page, () => patch(page, signingIn ? signInPage() : dashboard()));
  forgetUnasked();
}

const bar = (...children) =>
  h("header", h("div.bar", h("a.brand", { href: "#/", "aria-label": "streamshard" }, h("img", { src: "dashboard/icon.svg", alt: "", width: 22, height: 22 }), h("span", "streamshard")), children));

function signInPage() {
  document.title = "Sign in · streamshard";
  const signIn = (token) => {
    setToken(token);
    signingIn = null;
    draw();
  };
  return [bar(), h("main", signInView(signingIn.wasRefused, signIn))];
}

function signOut(wasRefused) {
  if (signingIn) return;
  signingIn = { wasRefused };
  setToken(null);
  document.querySelector("dialog")?.close();
  draw();
  page.querySelector("input").focus();
}

function dashboard() {
  const app = watch("v1/app", { everyMs: 2000, timeoutMs: 6000 });
  const cluster = watch("v1/cluster", { everyMs: 1000, timeoutMs: 6000, read: JSON.parse, onData: record });
  const { view, query } = here();
  const current = VIEWS.has(view) ? view : "";
  const [title, content] = VIEWS.get(current);
  const health = cluster.isStale ? ["bad", cluster.data ? "Stale" : "No status"] : cluster.data ? verdict(cluster.data) : ["idle", "Connecting"];
  const tab = ([name, [label]]) => h("a", { href: addressOf(name), "aria-current": name === current && "page" }, label);
  const now = cluster.data ? cluster.data.at_ms + cluster.ageMs : Date.now();
  document.title = [health[0] === "bad" && health[1], query.key, title, app.data?.name ?? "streamshard"].filter(Boolean).join(" · ");
  return [
    bar(
      h("h1", app.data?.name),
      h("nav", { "aria-label": "Views" }, [...VIEWS].map(tab)),
      h("div.health", { id: "health", role: "status" }, pill(...health)),
      hasToken() && button("quiet", "Sign out", () => signOut(false)),
    ),
    h(
      "main.stack",
      { tabindex: -1 },
      cluster.isStale && staleness(cluster),
      h("div.stack", { key: current }, app.data ? content({ app: app.data, cluster, now }, query) : !cluster.isStale && shown(app)),
    ),
  ];
}

function staleness({ data, error, at, ageMs }) {
  const cause = error ? visible(error.message.replace(" This request was not sent.", "")) : "The server has given no status.";
  if (!data) return notice("bad", h("b", cause), " Nothing is known of the cluster. This page keeps trying.");
  return notice("bad", h("b", cause), " What is grey is as of ", time(at), `, ${duration(ageMs)} ago, when the status was: ${verdict(data)[1]}.`);
}

// Another page starts at its top. A filter, or a page within a card, leaves the rest where it is.
function subjectOf({ view, query }) {
  return JSON.stringify([view, query.at, query.before, query.after, view !== "dead-letters" && query.key]);
}

let subject = subjectOf(here());
addEventListener("hashchange", () => {
  draw();
  if (subject !== (subject = subjectOf(here()))) scrollTo(0, 0);
  for (const form of page.querySelectorAll("form")) form.reset();
  // A link that was followed has often gone, and the keyboard would start again from the top.
  if (document.activeElement === document.body) page.querySelector("main").focus({ preventScroll: true });
});
addEventListener("unauthorized", () => signOut(hasToken()));
addEventListener("redraw", draw);

let drawn = "";
setInterval(() => {
  const state = `${tick()} ${Math.floor(performance.now() / 1000)}`;
  if (state !== drawn && !document.hidden) draw();
  drawn = state;
}, TICK_MS);
draw();
