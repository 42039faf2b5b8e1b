// "What is broken, and when is this host empty?"
import { h } from "../dom.js";
import { count } from "../format.js";
import { aside, badge, card, empty, filter, heading, hostLink, pager, quiet, table } from "../parts.js";
import { positive } from "../route.js";
import { hueOf } from "../theme.js";
import { emptiness, fetchStandings, isHeld, troubles, urgency } from "./health.js";

/** @import {Standing} from "./health.js" */

const ROWS_A_PAGE = 128;
const MOST_TROUBLED = 24;

/** A square for each GPU. @param {Standing} standing */
function squares({ host, stints }) {
  const square = (/** @type {Gpu} */ gpu) => {
    const stint = stints.find(({ gpus }) => gpus.includes(gpu.index));
    return h("span", {
      class: gpu.state !== "ready" && "closed",
      "--hue": isHeld(gpu) ? `var(--${hueOf(stint?.account ?? "")})` : null,
      title: `GPU ${gpu.index}: ${gpu.state}${stint ? `, job ${stint.job} of ${stint.account}` : ""}`,
    });
  };
  const label = `${host.gpus.filter(isHeld).length} of ${count(host.gpus.length, "GPU")} in use`;
  return h("span.squares", { role: "img", "aria-label": label }, host.gpus.map(square));
}

/** @param {Standing[]} standings @param {Time} now */
function attention(standings, now) {
  const troubled = standings.filter(urgency).sort((a, b) => urgency(b) - urgency(a));
  const item = (/** @type {Standing} */ standing) =>
    h(
      "li.trouble",
      { key: standing.host.name },
      h("div", null, h("h3", null, hostLink(standing.host.name)), badge(standing.host.state)),
      troubles(standing, now),
    );
  return card(
    "Needs attention",
    troubled.length > 0 && quiet(count(troubled.length, "host")),
    troubled.length > 0
      ? h("ul.list", null, troubled.slice(0, MOST_TROUBLED).map(item))
      : empty("Nothing is broken or closed"),
    troubled.length > MOST_TROUBLED &&
      h("footer", null, quiet(`${troubled.length - MOST_TROUBLED} more are in the table below.`)),
  );
}

/** @param {Standing[]} standings @param {Time} now */
function hostTable(standings, now) {
  const failed = (/** @type {Host} */ { checks }) =>
    checks
      .filter(({ ok }) => !ok)
      .map(({ name }) => name)
      .join(", ");
  return table(standings, ({ host }) => host.name, [
    [
      "Host",
      ({ host }) => [
        hostLink(host.name),
        host.spare && quiet(" spare"),
        host.observing && quiet(" observing"),
      ],
      "tight",
    ],
    ["State", ({ host }) => badge(host.state), "tight"],
    ["GPUs", squares, "tight"],
    ["Type", ({ host }) => [...new Set(host.gpus.map(({ type }) => type))].join(", "), "tight"],
    ["When it is empty", (standing) => emptiness(standing, now), "tight"],
    [
      "Notes",
      ({ host }) => [
        h("div.brief", null, host.reason),
        failed(host) && aside(`Failed checks: ${failed(host)}`),
      ],
      "wide",
    ],
  ]);
}

/** @type {import("../app.js").View} */
export async function hosts(route, ask) {
  const { now, standings } = await fetchStandings(ask);
  const page = positive(route, "page") ?? 0;
  const word = route.parameters.find ?? "";
  const matches = standings.filter(({ host }) => host.name.includes(word) || host.state === word);
  return {
    title: "Hosts",
    draw: ({ gpus }) => [
      heading(
        "Hosts",
        `${count(standings.length, "host")} · ${count(gpus.total, "GPU")} · ${gpus.closed} closed`,
        filter(route, "find", "Name or state"),
      ),
      matches.length > 0 && attention(matches, now),
      card(
        "All hosts",
        null,
        matches.length > 0
          ? hostTable(matches.slice(page * ROWS_A_PAGE, (page + 1) * ROWS_A_PAGE), now)
          : word
            ? empty("No host matches")
            : empty("No host has joined yet", "Start an agent, and its host appears here."),
        pager(route, page, ROWS_A_PAGE, matches.length, "host"),
      ),
    ],
  };
}
