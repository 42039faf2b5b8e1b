// What is wrong with a host and when it is empty, for the list of hosts and for the page of one.
import { h } from "../dom.js";
import { ago, count, moment, until } from "../format.js";
import { aside, badge, jobLink, quiet, toneOf, windowEnd } from "../parts.js";

/** A host with all that the API says of it. `stints` are those that hold its GPUs now.
 * @typedef {{host: Host, drains: Drain[], repairs: Repair[], stints: TimelineStint[]}} Standing */

const SETTLED = ["done", "in-service", "skipped"];
const MOST_LEAVERS = 8;

/** @param {import("../api.js").Ask} ask @returns {Promise<{now: Time, standings: Standing[], order: string[]}>} */
export async function fetchStandings(ask) {
  const present = async () => {
    /** @type {TimelineHost[]} */
    const items = [];
    for (;;) {
      /** @type {Timeline} */
      const part = await ask("timeline", { last: 1, width: 1, offset: items.length });
      items.push(...part.items);
      if (part.items.length === 0 || items.length >= part.total) return items;
    }
  };
  const [hosts, rows] = await Promise.all([/** @type {Promise<Hosts>} */ (ask("hosts")), present()]);
  /** @type {Map<string, Standing>} */
  const byName = new Map(
    hosts.items.map((host) => [host.name, { host, drains: [], repairs: [], stints: [] }]),
  );
  for (const drain of hosts.drains) byName.get(drain.host)?.drains.push(drain);
  for (const repair of hosts.repairs) byName.get(repair.host)?.repairs.push(repair);
  for (const row of rows)
    byName.get(row.name)?.stints.push(...row.stints.filter((stint) => stint.released === null));
  return { now: hosts.now, standings: [...byName.values()], order: rows.map(({ name }) => name) };
}

/** @param {Gpu} gpu */
export const isHeld = (gpu) => gpu.job !== null || gpu.tenants.length > 0;

/** 0 for a host that needs no attention, and more the more it needs. @param {Standing} standing */
export function urgency({ host, drains, repairs }) {
  if (toneOf(host.state) === "bad" || repairs.some(({ stage }) => stage === "needs-person")) return 3;
  if (host.ailments.length > 0 || repairs.some(({ stage }) => !SETTLED.includes(stage))) return 2;
  return Number(
    host.state !== "ready" || drains.length > 0 || (host.outsiders.length > 0 && !host.observing),
  );
}

/** @param {Drain} drain @param {Time} now */
function drainForecast({ jobs, empty_at: emptyAt }, now) {
  if (jobs.length === 0) return "Empty now";
  if (emptyAt === null) return `${count(jobs.length, "job")} still on it`;
  return emptyAt - now < 1
    ? "Empty once its jobs have left"
    : `Empty ${until(emptyAt, now)}, at ${moment(emptyAt, now)}`;
}

/** The answer to "when is it empty?". @param {Standing} standing @param {Time} now */
export function emptiness({ host, drains, stints }, now) {
  if (host.state === "unreachable") return "Not known";
  const drain = drains.find(({ gpu, state }) => gpu === null && state !== "cordoned");
  if (drain) return drainForecast(drain, now);
  if (!host.gpus.some(isHeld)) return quiet("No job holds a GPU");
  const ends = stints
    .filter((stint) => !stint.stopped)
    .map((stint) => (stint.began ? windowEnd(stint) : now + stint.window_s));
  const last = Math.max(0, ...ends);
  return quiet(last - now < 1 ? "No window holds up a drain" : `Its last window ends ${until(last, now)}`);
}

/** @param {Drain} drain @param {Time} now */
function closure(drain, now) {
  const leaver = (/** @type {Drain["jobs"][number]} */ job) =>
    h(
      "div.aside",
      { key: job.id },
      jobLink(job.id),
      ` of ${job.user}`,
      job.protected_until && job.protected_until > now
        ? `: its window ends ${until(job.protected_until, now)}`
        : job.waits_for && `: ${job.waits_for}`,
      job.stuck && h("span.bad", null, " · stuck"),
      job.loses_state && h("span.bad", null, ` · loses its state: ${job.loses_state}`),
    );
  return [
    h(
      "div",
      null,
      drain.gpu !== null && [`GPU ${drain.gpu} `, badge(drain.state), " "],
      drain.reason ?? "No reason was given",
      quiet(drain.by && ` · by ${drain.by}`, drain.since && ` · ${ago(drain.since, now)}`),
    ),
    drain.state !== "cordoned" && [
      h("strong", null, drainForecast(drain, now)),
      drain.jobs.slice(0, MOST_LEAVERS).map(leaver),
      drain.jobs.length > MOST_LEAVERS && aside(`and ${drain.jobs.length - MOST_LEAVERS} more`),
    ],
    drain.notes.map((note) => aside(note)),
  ];
}

/** Each thing that is wrong, as a list. @param {Standing} standing @param {Time} now */
export function troubles({ host, drains, repairs }, now) {
  const on = (/** @type {string | null} */ uuid) => {
    const gpu = host.gpus.find((one) => one.uuid === uuid);
    return gpu ? ` on GPU ${gpu.index}` : "";
  };
  const underWay = repairs.filter(({ stage }) => !SETTLED.includes(stage));
  const items = [
    host.state === "unreachable" && [
      "Its agent does not answer. Its jobs start elsewhere only once it is fenced.",
    ],
    ...host.ailments.map((ailment) => [
      h("strong.bad", null, `${ailment.source}${on(ailment.gpu)}`),
      `: ${ailment.detail}`,
      ailment.since && quiet(` · ${ago(ailment.since, now)}`),
    ]),
    ...underWay.map((repair) => [
      `Repair${repair.gpu === null ? "" : ` of GPU ${repair.gpu}`} `,
      badge(repair.stage),
      h("div.aside.brief", null, repair.reason),
    ]),
    // A repair has been told of above, and its closure matters only while jobs hold it up.
    ...drains
      .filter(({ state, jobs }) => state !== "repairing" || jobs.length > 0 || underWay.length === 0)
      .map((drain) => closure(drain, now)),
    ...host.outsiders.map(({ gpu, pid, user, command }) => [
      `Outsider${on(gpu)}: pid ${pid} (${command}) of ${user}`,
    ]),
  ];
  return h(
    "ul.troubles",
    null,
    items.map((item) => item && h("li", null, item)),
  );
}
