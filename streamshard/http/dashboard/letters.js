// Dead letters: filtered, grouped by cause and paged, newest first.

import { addressOf, go, link, typedIn } from "./address.js";
import { get, post, withQuery } from "./api.js";
import { ask } from "./dialog.js";
import { button, card, empty, field, h, notice, remark, select } from "./dom.js";
import { amount, code, counted, time, visible, whole } from "./format.js";
import { LETTERS, SETTLINGS, letterItem, letterView, outcomeOf } from "./letter.js";
import { refresh, shown, watch } from "./watch.js";

const ROWS = 50;
const GROUPS_SHOWN = 6;
const WORDING = { type: "of the type", key: "with the key", cause: "whose error has the text", group: "with the cause" };

const filterIn = (values) => Object.fromEntries(Object.keys(WORDING).flatMap((name) => (values[name] ? [[name, values[name]]] : [])));

export function lettersView({ app }, query) {
  if (query.at) return letterView(app, query.at);
  const filter = filterIn(query);
  // Rows stay as they are until a refresh, so that none moves under the pointer. The counts are live.
  const list = watch(withQuery(LETTERS, { ...filter, before: query.before, limit: ROWS }), { timeoutMs: 60_000 });
  const live = list.data && watch(withQuery(LETTERS, { ...filter, limit: 0 }), { everyMs: 5000 });
  const counts = live?.data ?? list.data;
  if (counts && !counts.is_complete && !counts.is_capped && !live.error) live.refresh();
  const isPartial = counts && !counts.is_complete;
  const title = counts ? `${isPartial ? "At least " : ""}${counted(counts.total, "dead letter")}` : "Dead letters";
  return [
    form(app, filter),
    counts?.is_capped && notice("warn", "There are more than this page can search, so it leaves out the oldest. ", h("code", "streamshard dead-letters"), " reaches all."),
    counts?.groups.length > 0 && h(`div.groups${live.isStale ? ".stale" : ""}`, groups(counts, filter)),
    card(
      [
        h("h2", { key: "letters" }, title),
        h("span.small.muted", isPartial && !counts.is_capped && "counting… ", list.at && ["listed at ", time(list.at)]),
        h("span.row.push", button("", "Refresh", () => refresh(LETTERS), { isOff: list.isLoading }), Object.values(SETTLINGS).map((each) => button("", `${each.verb} all`, () => settleAll(each, filter)))),
      ],
      shown(list, ({ letters, next }) => [
        letters.length ? h("div", letters.map((letter) => letterItem(app, letter))) : empty(Object.keys(filter).length || query.before ? "No dead letter matches." : "No failed message is waiting."),
        h("p.pager", query.before && link("dead-letters", filter, "The newest"), next && h("span.next", link("dead-letters", { ...filter, before: next }, "Older"))),
      ]),
    ),
  ];
}

const typedFilter = (filter) => filterIn({ group: filter.group, ...typedIn(document.getElementById("filter")) });

function form(app, filter) {
  const submit = (event) => {
    event.preventDefault();
    go("dead-letters", typedFilter(filter));
    refresh(LETTERS);
  };
  const types = new Set([...Object.keys(app.entities), ...app.workflows, ...app.sources, filter.type].filter(Boolean));
  const input = (name) => h("input", { name, value: filter[name] ?? "", spellcheck: "false", autocapitalize: "off" });
  return h(
    "form.card.row.fields",
    { id: "filter", submit },
    field("Type", select("type", [["", "Any"], ...[...types].map((name) => [name, name])], filter.type ?? "", submit)),
    field("Key", input("key")),
    field("Text in the error", input("cause")),
    h("button.primary", "Filter"),
  );
}

function groups({ groups, group_count, is_complete }, filter) {
  const item = ({ group, count }) =>
    h(
      "li",
      { key: group },
      h(
        "a",
        { href: addressOf("dead-letters", { ...filter, group }), "aria-current": group === filter.group && "true" },
        h("b", amount(count, !is_complete)),
        h("span", visible(group)),
      ),
    );
  const rest = groups.slice(GROUPS_SHOWN);
  return card(
    ["By cause", filter.group && h("span.push", link("dead-letters", { ...filter, group: null }, "Show every cause"))],
    h("ul", groups.slice(0, GROUPS_SHOWN).map(item)),
    rest.length > 0 && h("details", h("summary", counted(rest.length, "more cause")), h("ul", rest.map(item))),
    group_count > groups.length && remark(`These are the ${groups.length} most frequent of ${whole(group_count)} causes.`),
  );
}

// It acts on what is typed, submitted or not, and on exactly the letters that it counted.
function settleAll(settling, shownFilter) {
  const filter = typedFilter(shownFilter);
  if (addressOf("", filter) !== addressOf("", shownFilter)) go("dead-letters", filter);
  const terms = Object.entries(filter).map(([name, text]) => h("li", `${WORDING[name]} `, name === "group" ? h("code", visible(text)) : code(text)));
  ask(`${settling.verb} dead letters`, async () => {
    const { total, through, is_complete } = await get(withQuery(LETTERS, { ...filter, limit: 0, exact: true }));
    const letters = counted(total, "dead letter");
    const chosen = terms.length ? [h("p", h("b", letters), total === 1 ? " matches:" : " match:"), h("ul.terms", terms)] : h("p", "No filter is set: this is all of ", h("b", letters), ".");
    return {
      question: [chosen, !is_complete && notice("warn", "There are older ones too, which this leaves alone."), total > 0 && h("p.muted", settling.effect)],
      verb: `${settling.verb} ${letters}`,
      isGrave: settling.isGrave,
      act: total > 0 && (async () => outcomeOf(await post(settling.url, { ...filter, through, all: true }), total)),
    };
  });
}
