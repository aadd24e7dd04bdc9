// The coordinator log, newest first.

import { card, empty, h, remark } from "./dom.js";
import { code, shardName, time, visible, whole } from "./format.js";
import { shown, watch } from "./watch.js";

const DESCRIPTIONS = {
  RegionRegistered: (event) => ["accent", code(event.region), " joined"],
  RegionTerminated: (event) => ["bad", code(event.region), ` left: ${visible(event.reason)}`],
  ProxyRegistered: (event) => ["accent", "Proxy ", code(event.proxy), " joined"],
  ProxyTerminated: (event) => ["idle", "Proxy ", code(event.proxy), " left"],
  ShardHomeAllocated: (event) => ["good", `Shard ${shardName(event)} started on `, code(event.region)],
  ShardHomeDeallocated: (event) => ["warn", `Shard ${shardName(event)} left `, code(event.region)],
  Snapshot: () => ["idle", "Snapshot written"],
};

let seenLayout = "";

// Reading the log is the costlier request, so it follows changes in the layout.
export function eventsCard(status) {
  const log = watch("v1/cluster/events", { everyMs: 15_000, read: JSON.parse });
  const homes = status.shards.map((each) => [each.home, each.epoch, each.state]);
  const layout = JSON.stringify([homes, status.regions.map((region) => [region.name, region.pid]), status.proxies]);
  // An event is written just after what it tells of, so a change is followed by a second look.
  if (layout !== seenLayout) [0, 1000].forEach((delayMs) => setTimeout(() => log.refresh(), delayMs));
  seenLayout = layout;
  return card(
    "Coordinator events",
    shown(log, ({ events, total }) => [
      events.length ? h("ol.events", { tabindex: 0, "aria-label": "Events" }, events.toReversed().map(item)) : empty("No region has run yet."),
      total > events.length && remark(`The latest ${events.length} of ${whole(total)}. `, h("code", "streamshard events"), " lists all."),
    ]),
  );
}

function item(event) {
  const [tone, ...text] = DESCRIPTIONS[event.event]?.(event) ?? ["idle", "An unreadable record"];
  const skipped = event.skipped && h("span.muted", ` (skipped: ${visible(event.skipped)})`);
  const title = event.epoch === undefined ? `Offset ${event.offset}` : `Offset ${event.offset}, epoch ${event.epoch}`;
  return h(`li.${event.skipped ? "idle" : tone}`, { key: event.offset, title }, h("span", text, skipped), time(event.at_ms));
}
