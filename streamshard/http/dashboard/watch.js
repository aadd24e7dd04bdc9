// The data that the views draw. A view asks for a URL each time that it is drawn, and that URL is kept fresh
// for as long as some view asks. Nothing is fetched while the tab is hidden.

import { getText } from "./api.js";
import { empty, h, notice } from "./dom.js";
import { time, visible } from "./format.js";
import { parse } from "./json.js";

// With the page's tick, data that should be a second old is marked before it is three.
const LATE_MS = 1700;
const RETRY_MS = 1000;

const watched = new Map();
const asked = new Set();

export const redraw = () => dispatchEvent(new Event("redraw"));

class Watch {
  data = null;
  error = null;
  at = null; // When the data came, as a time of day.
  isLoading = false;
  #text = null;
  #heardMs = performance.now();
  #dueMs = 0;
  #stop = new AbortController();

  constructor(url, { everyMs = Infinity, timeoutMs = 30_000, read = parse, onData = () => {} }) {
    Object.assign(this, { url, everyMs, timeoutMs, read, onData });
  }

  get ageMs() {
    return performance.now() - this.#heardMs;
  }

  get isStale() {
    return this.error?.status !== 404 && (this.error !== null || this.ageMs > this.everyMs + LATE_MS);
  }

  refresh() {
    this.#dueMs = 0;
    this.tick();
  }

  tick() {
    if (!this.isLoading && !document.hidden && performance.now() >= this.#dueMs) this.#load();
  }

  stop() {
    this.#stop.abort();
  }

  async #load() {
    const startMs = performance.now();
    this.isLoading = true;
    this.#dueMs = startMs + this.everyMs;
    try {
      const text = await getText(this.url, AbortSignal.any([this.#stop.signal, AbortSignal.timeout(this.timeoutMs)]));
      if (text !== this.#text) [this.data, this.#text] = [this.read(text), text];
      [this.error, this.at, this.#heardMs] = [null, Date.now(), performance.now()];
      this.onData(this.data);
    } catch (error) {
      this.error = error;
      if (error.status === 404) [this.data, this.#text] = [null, null];
      if (error.status !== 400) this.#dueMs = performance.now() + RETRY_MS;
    }
    this.isLoading = false;
    redraw();
  }
}

// Without `everyMs`, it is fetched once.
export function watch(url, options = {}) {
  asked.add(url);
  if (!watched.has(url)) watched.set(url, new Watch(url, options));
  return watched.get(url);
}

// After each drawing.
export function forgetUnasked() {
  for (const [url, each] of watched) {
    if (asked.has(url)) continue;
    each.stop();
    watched.delete(url);
  }
  asked.clear();
  tick();
}

export function refresh(prefix = "") {
  for (const each of watched.values()) if (each.url.startsWith(prefix)) each.refresh();
  redraw();
}

// Starts what is due. The result changes whenever something turns stale.
export function tick() {
  for (const each of watched.values()) each.tick();
  return [...watched.values()].map((each) => each.isStale).join();
}

// Draws the data, or says why there is none. Data that is out of date says so, and turns grey.
export function shown(source, draw) {
  const cause = source.error ? visible(source.error.message) : "No answer has come.";
  if (source.data === null) {
    if (source.error) return notice(source.error.status === 404 ? "idle" : "bad", cause);
    return empty(source.isStale ? "Still waiting for an answer…" : "Loading…");
  }
  return [
    source.isStale && h("p.late.notice.warn", `${cause} This is as of `, time(source.at), "."),
    h(`div.shown.stack${source.isStale ? ".stale" : ""}`, draw(source.data)),
  ];
}
