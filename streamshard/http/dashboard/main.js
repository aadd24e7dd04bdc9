// The frame: the token, the address bar, and the watch on the cluster that outlives the views.

import { get, hasToken, poll, setToken } from "./api.js";
import { card, fill, h, notice, pill, show } from "./dom.js";
import { entityView } from "./entity.js";
import { lettersView } from "./letters.js";
import { Overview, verdict } from "./overview.js";
import { workflowView } from "./workflow.js";

const VIEWS = new Map([["entities", entityView], ["workflows", workflowView], ["dead-letters", lettersView]]);
const byId = (id) => document.getElementById(id);

let session = new AbortController();

async function start() {
  session.abort();
  const { signal } = (session = new AbortController());
  let app;
  try {
    app = await get("v1/app");
  } catch (error) {
    if (error.status === 401) return;
    fill(byId("view"), notice("bad", error.message));
    setTimeout(start, 2000);
    return;
  }
  document.title = `${app.name} · streamshard`;
  fill(byId("app"), app.name);
  byId("tabs").hidden = false;
  const overview = new Overview();
  followAddress(app, overview, signal);
  poll(signal, 1000, () => watch(overview));
}

async function watch(overview) {
  let health;
  try {
    const status = await get("v1/cluster");
    overview.update(status);
    health = verdict(status);
  } catch (error) {
    overview.fail(error);
    health = ["bad", error.status ? "No status" : "Disconnected"];
  }
  show(byId("health"), health, () => pill(...health));
}

function followAddress(app, overview, sessionSignal) {
  let visit = new AbortController();
  const open = () => {
    visit.abort();
    visit = new AbortController();
    const address = location.hash.replace(/^#\/?/, "");
    const [name] = address.split("?");
    const view = VIEWS.get(name);
    for (const tab of byId("tabs").children) {
      tab.ariaCurrent = tab.dataset.view === (view ? name : "") ? "page" : null;
    }
    const query = new URLSearchParams(address.slice(name.length));
    fill(byId("view"), view ? view(app, query, visit.signal) : overview.element);
  };
  addEventListener("hashchange", open, { signal: sessionSignal });
  sessionSignal.addEventListener("abort", () => visit.abort());
  open();
}

function askForToken() {
  if (session.signal.aborted) return;
  session.abort();
  const input = h("input", { type: "password", "aria-label": "Token", required: "", pattern: "\\s*[!-~]+\\s*" });
  const submit = (event) => {
    event.preventDefault();
    setToken(input.value.trim());
    start();
  };
  const form = h(
    "form.stack",
    { submit },
    hasToken() ? notice("bad", "That token was refused.") : h("p.muted", "It is kept until you close this tab."),
    h("div.row", input, h("button.primary", "Sign in")),
  );
  byId("tabs").hidden = true;
  fill(byId("view"), h("div.login", card("This server needs its bearer token", form)));
  input.focus();
}

addEventListener("unauthorized", askForToken);
start();
