// The coordinator log, newest first.

import { get } from "./api.js";
import { card, empty, h, show } from "./dom.js";
import { code, time, visible } from "./format.js";

const REFRESH_MS = 15_000;

const shard = (event) => `Shard ${event.shard}${event.role ? ` (${event.role})` : ""}`;

const DESCRIPTIONS = {
  RegionRegistered: (event) => ["accent", code(event.region), " joined"],
  RegionTerminated: (event) => ["bad", code(event.region), ` left: ${visible(event.reason)}`],
  ProxyRegistered: (event) => ["accent", "Proxy ", code(event.proxy), " joined"],
  ProxyTerminated: (event) => ["idle", "Proxy ", code(event.proxy), " left"],
  ShardHomeAllocated: (event) => ["good", `${shard(event)} started on `, code(event.region)],
  ShardHomeDeallocated: (event) => ["warn", `${shard(event)} left `, code(event.region)],
  Snapshot: () => ["idle", "Snapshot written"],
};

export class Events {
  #list = h("ol.events", { tabindex: 0, "aria-label": "Events" });
  #layout = "";
  #dueMs = 0;
  #isLoading = false;

  element = card("Coordinator events", this.#list);

  // Reading the log is the costlier request, so it follows changes in the layout.
  async update(status) {
    const homes = status.shards.map((each) => [each.home, each.epoch, each.state]);
    const layout = JSON.stringify([homes, status.regions.map((region) => [region.name, region.pid]), status.proxies]);
    const hasChanged = layout !== this.#layout;
    if (this.#isLoading || (!hasChanged && performance.now() < this.#dueMs)) return;
    this.#isLoading = true;
    try {
      const { events } = await get("v1/cluster/events");
      show(this.#list, events, () => (events.length ? events.toReversed().map(item) : empty("No region has run yet.")));
      this.#layout = layout;
      // An event is written just after what it tells of, so a change is followed by a second look.
      this.#dueMs = performance.now() + (hasChanged ? 1000 : REFRESH_MS);
    } catch (error) {
      show(this.#list, error.message, empty);
    } finally {
      this.#isLoading = false;
    }
  }
}

function item(event) {
  const [tone, ...text] = DESCRIPTIONS[event.event]?.(event) ?? ["idle", "An unreadable record"];
  const remark = event.skipped && h("span.muted", ` (skipped: ${visible(event.skipped)})`);
  const title = event.epoch === undefined ? `Offset ${event.offset}` : `Offset ${event.offset}, epoch ${event.epoch}`;
  return h(`li.${event.skipped ? "idle" : tone}`, { title }, h("span", text, remark), time(event.at_ms));
}
