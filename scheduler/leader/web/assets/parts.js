// The pieces that the views are made of.
import { h } from "./dom.js";
import { capitalised, count, number, percent, until } from "./format.js";
import { changed, link } from "./route.js";
import { hueOf } from "./theme.js";

/** @import {Child} from "./dom.js" */
/** @import {Route} from "./route.js" */

/** @type {Record<string, string[]>} */
const TONES = {
  good: ["running", "completed", "ready", "ok", "done", "in-service"],
  warn: ["paused", "parked", "stored", "cordoned", "draining", "drained", "repairing", "unfunded", "warning"],
  bad: ["failed", "timeout", "unknown", "unreachable", "fenced", "needs-person"],
};

/** @param {string} state */
export const toneOf = (state) => Object.keys(TONES).find((tone) => TONES[tone].includes(state)) ?? "plain";
/** @param {string} state */
export const badge = (state) => h("span.badge", { class: toneOf(state) }, state);
/** @param {Child[]} children */
export const quiet = (...children) => h("span.quiet", null, ...children);
/** A second line, under the main thing. @param {Child[]} children */
export const aside = (...children) => h("div.aside", null, ...children);
/** @param {string} text */
export const code = (text) => h("code", null, text);
/** @param {string} name */
export const hostLink = (name) => h("a", { href: link("hosts", name) }, name);
/** @param {string} hue */
export const swatch = (hue) => h("span.swatch", { "--hue": `var(--${hue})` });
/** @param {string} account @param {string} [text] */
export const accountName = (account, text = account) => h("span.account", null, swatch(hueOf(account)), text);

/** @param {string} id @param {string} [name] */
export function jobLink(id, name) {
  return h("a.job", { href: link("jobs", id) }, name ? [h("span.id", null, id), " ", name] : `job ${id}`);
}

/** Under the id that the commands show for it. @param {Job} job */
export function namedJob({ id, name, array_member: member }) {
  return h("a.job", { href: link("jobs", id) }, h("span.id", null, member?.name ?? id), " ", name);
}

/** @param {Child} title @param {Child} [note] @param {Child} [controls] */
export function heading(title, note, controls) {
  return h(
    "div.heading",
    null,
    h("div", null, h("h1", null, title), note && h("p.quiet", null, note)),
    controls,
  );
}

/** @param {string} title @param {Child} controls @param {Child[]} body */
export function card(title, controls, ...body) {
  return h(
    "section.card",
    { "aria-label": title },
    h("header", null, h("h2", null, title), controls),
    ...body,
  );
}

/** @param {string} title @param {Child[]} advice */
export function empty(title, ...advice) {
  return h("div.empty", null, h("strong", null, title), advice.length > 0 && h("p", null, ...advice));
}

/** @param {string} label @param {Child} value @param {Child} note @param {string} [tone] */
export function tile(label, value, note, tone) {
  return h(
    "div.tile",
    { class: tone },
    h("dt", null, label),
    h("dd.figure", null, value),
    h("dd.aside", null, note),
  );
}

/** Rows whose value is missing are left out. @param {[string, Child][]} rows */
export function facts(rows) {
  const row = (/** @type {[string, Child]} */ [name, value]) =>
    (value || value === 0) && h("div", { key: name }, h("dt", null, name), h("dd", null, value));
  return h("dl.facts", null, rows.map(row));
}

/**
 * @template Row
 * @param {Row[]} rows
 * @param {(row: Row, index: number) => string | number} key
 * @param {[title: string, cell: (row: Row) => Child, kind?: "number" | "wide" | "tight"][]} columns
 */
export function table(rows, key, columns) {
  const titles = columns.map(([title, , kind]) => h("th", { scope: "col", class: kind }, title));
  const lines = rows.map((row, index) =>
    h(
      "tr",
      { key: key(row, index) },
      columns.map(([, cell, kind]) => h("td", { class: kind }, cell(row))),
    ),
  );
  return h(
    "div.table",
    null,
    h("table", null, h("thead", null, h("tr", null, titles)), h("tbody", null, lines)),
  );
}

/** Links that set one parameter. @param {Route} route @param {string} name @param {string} label
 * @param {[text: string, value: string][]} options @param {import("./route.js").Parameters} [also] */
export function choice(route, name, label, options, also = {}) {
  const option = (/** @type {[string, string]} */ [text, value]) => {
    const chosen = (route.parameters[name] ?? "") === value;
    return h(
      "a",
      { href: changed(route, { ...also, [name]: value }), "aria-current": chosen && "true" },
      text,
    );
  };
  return h("div.choice", { role: "group", "aria-label": label }, options.map(option));
}

/** A link that keeps its place, and so the focus, when it leads nowhere.
 * @param {Route} route @param {string} text @param {import("./route.js").Parameters | false} changes */
export function step(route, text, changes) {
  return h("a", { href: changed(route, changes || {}), "aria-disabled": !changes && "true" }, text);
}

/** For the parameter `page`, which counts from 0.
 * @param {Route} route @param {number} page @param {number} size @param {number} total @param {string} noun */
export function pager(route, page, size, total, noun) {
  if (page === 0 && total <= size) return null;
  const last = Math.min((page + 1) * size, total);
  return h(
    "footer",
    null,
    quiet(`${number(Math.min(page * size + 1, last))} to ${number(last)} of ${count(total, noun)}`),
    h(
      "div.choice",
      null,
      step(route, "Previous", page > 0 && { page: page - 1 || null, host: null }),
      step(route, "Next", last < total && { page: page + 1, host: null }),
    ),
  );
}

/** A field that sets a parameter, and goes back to the first page.
 * @param {Route} route @param {string} name @param {string} label */
export function filter(route, name, label) {
  const apply = (/** @type {{target: HTMLInputElement}} */ { target }) => {
    location.hash = changed(route, { [name]: target.value.trim(), after: null, page: null });
  };
  return h("input", {
    type: "search",
    name,
    placeholder: label,
    "aria-label": label,
    autocomplete: "off",
    spellcheck: "false",
    value: route.parameters[name] ?? "",
    onchange: apply,
    onsearch: apply,
  });
}

/** @param {number} fraction @param {string} hue */
export function meter(fraction, hue) {
  return h("span.meter", { "--part": Math.min(fraction, 1).toFixed(3), "--hue": `var(--${hue})` });
}

/** How much of what an account was owed it got. @param {Account} account */
export function delivery({ account, owed_gpu_hours: owed, delivered_gpu_hours: delivered }) {
  if (owed <= 0) return quiet("nothing owed");
  return h(
    "span.delivery",
    null,
    meter(delivered / owed, hueOf(account)),
    h("span", null, percent(delivered / owed)),
  );
}

/** The short answer to "when do I run?". @param {Why} why @param {Time} now */
export function outlook(why, now) {
  if (why.expected_start !== null) return `Starts ${until(why.expected_start, now)}`;
  if (why.stage === "running" || why.stage === "slice") {
    const protectedUntil = why.protected_until ?? 0;
    return protectedUntil - now >= 1
      ? `Window ends ${until(protectedUntil, now)}`
      : "Runs until it is preempted";
  }
  if (why.stage === "budget" || why.stage === "placement") {
    const earliest = why.earliest_start ?? 0;
    return earliest - now >= 1 ? `Starts ${until(earliest, now)} at the earliest` : "Start not known";
  }
  /** @type {Record<string, string>} */
  const phrases = {
    impossible: "Cannot start",
    handover: "Starts next",
    unreachable: "Its host is silent",
    dependency: "Waits for other jobs",
    array: "At the array's limit",
  };
  return phrases[why.stage] ?? capitalised(why.stage);
}

/** "2 × h100", or "30% of 1". @param {Job} job */
export function gpusOf(job) {
  return `${job.weight ? `${job.weight}% of ` : ""}${job.gpus}${job.gpu_type ? ` × ${job.gpu_type}` : ""}`;
}

/** When a stint's protected window ends; 0 if it has none, or it has not begun. @param {Stint} stint */
export function windowEnd(stint) {
  return stint.began && stint.window_s > 0 ? stint.began + stint.window_s - stint.window_cut_s : 0;
}
