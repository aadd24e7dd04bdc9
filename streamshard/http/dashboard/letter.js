// One dead letter, in a list or on its own page, and what can be done with it.

import { link, subject } from "./address.js";
import { path, post } from "./api.js";
import { ask } from "./dialog.js";
import { button, card, h, notice, pill, remark, table } from "./dom.js";
import { code, counted, lines, time, visible, whole } from "./format.js";
import { value } from "./json.js";
import { redraw, shown, watch } from "./watch.js";

export const LETTERS = "v1/dead-letters";

export const SETTLINGS = {
  redrive: { verb: "Redrive", url: `${LETTERS}/redrive`, effect: "Each is sent again once. One that fails again comes back here." },
  discard: { verb: "Discard", url: `${LETTERS}/discard`, effect: "What is discarded is never sent again.", isGrave: true },
};

const FATES = { open: "waiting", redriven: "sent again", discarded: "discarded", copied: "moved to a new position" };

// By a row's data, so that a new listing starts afresh.
const attempts = new WeakMap();

export function outcomeOf({ sent, discarded, skipped = 0, obstacles = [] }, expected) {
  const done = sent ?? discarded;
  const gone = expected - done - skipped;
  return [
    done > 0 && notice("good", sent ? `Sent ${counted(sent, "dead letter")} again.` : `Discarded ${counted(discarded, "dead letter")}.`),
    gone > 0 && notice("idle", `${counted(gone, "dead letter")} had already been sent again or discarded.`),
    skipped > 0 && notice("warn", `${counted(skipped, "dead letter")} cannot be sent.`, skipped > obstacles.length && ` These are the first ${obstacles.length}.`),
    obstacles.map((each) => h("p.small", code(each.position), ` ${visible(each.reason)}`)),
  ];
}

async function settle(letter, settling) {
  attempts.set(letter, { isOff: true, said: h("p.muted", "Working…") });
  redraw();
  try {
    const outcome = await post(settling.url, { positions: [letter.position] });
    attempts.set(letter, { isOff: !outcome.skipped, said: outcomeOf(outcome, 1) });
  } catch (error) {
    attempts.set(letter, { isOff: false, said: notice("bad", visible(error.message)) });
  }
  redraw();
  return attempts.get(letter).said;
}

function head(app, letter) {
  const { redrive, discard } = SETTLINGS;
  const attempt = attempts.get(letter);
  const options = { isOff: attempt?.isOff || letter.fate !== "open" };
  const question = [h("p", subject(app, letter.type, letter.key), `: ${visible(letter.error)}`), h("p.muted", discard.effect)];
  const confirmDiscard = () => ask("Discard this dead letter", () => ({ question, verb: "Discard 1 dead letter", isGrave: true, act: () => settle(letter, discard) }));
  return [
    h(
      "div.row",
      subject(app, letter.type, letter.key),
      letter.operation && code(letter.operation),
      h("span.push", link("dead-letters", { at: letter.position }, time(letter.failed_at))),
      h("span.row", button("slim", "Redrive", () => settle(letter, redrive), options), button("slim", "Discard", confirmDiscard, options)),
    ),
    h("p.failure", h("b", visible(letter.error)), `: ${visible(letter.cause)}`),
    h("div.said.stack", { role: "status" }, attempt?.said),
  ];
}

function message(letter) {
  const size = counted(letter.value_bytes, "byte");
  if (letter.message !== null) return value(letter, "message");
  if (letter.value_base64 === null && letter.value_bytes > 0) return remark(`Its ${size} are on `, link("dead-letters", { at: letter.position }, "its own page"), ".");
  return [remark(`It is not JSON. Its ${size}, in Base64:`), h("pre.value", letter.value_base64)];
}

const origin = (letter) =>
  remark("Position ", link("dead-letters", { at: letter.position }, code(letter.position)), ", from ", code(letter.source), ".", letter.truncated && ` Only its first ${whole(letter.value_bytes)} bytes were kept.`);

const traceback = (letter) => letter.traceback !== "" && h("pre.value", lines(letter.traceback));

export const letterItem = (app, letter) =>
  h("article.letter", { key: letter.position }, head(app, letter), h("details", h("summary", "Message and traceback"), message(letter), traceback(letter), origin(letter)));

export function letterView(app, position) {
  const source = watch(LETTERS + path`/${position}`, { everyMs: 2000, timeoutMs: 60_000 });
  const fate = source.data?.fate;
  return [
    h("div.title.row", h("h2.heading", h("span.muted", "Dead letter "), code(position)), fate && pill(fate === "open" ? "bad" : "idle", FATES[fate]), h("span.push", link("dead-letters", {}, "All dead letters"))),
    shown(source, (letter) => [
      h("article.letter.card", head(app, letter), origin(letter)),
      card("Message", message(letter)),
      letter.traceback !== "" && card("Traceback", traceback(letter)),
      letter.headers.length > 0 && card("Headers", table(["Name", "Value"], letter.headers.map(([name, text], index) => [index, code(name), text !== null && code(text)]))),
    ]),
  ];
}
