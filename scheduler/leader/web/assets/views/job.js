// One job: what happens next and why, then its stints and where its time went.
import { ApiError } from "../api.js";
import { Bars } from "../bars.js";
import { h } from "../dom.js";
import {
  ago,
  bytes,
  capitalised,
  count,
  duration,
  moment,
  number,
  percent,
  shellWords,
  until,
} from "../format.js";
import {
  accountName,
  aside,
  badge,
  card,
  code,
  delivery,
  empty,
  facts,
  gpusOf,
  heading,
  hostLink,
  jobLink,
  outlook,
  quiet,
  table,
} from "../parts.js";
import { link } from "../route.js";
import { hueOf } from "../theme.js";
import { ending } from "../timeline/describe.js";

const MOST_STINTS = 100;
const MOST_INDICES = 40;
const PARTS = [
  ["useful", "Useful"],
  ["queueing", "Queueing"],
  ["start_up", "Start-up"],
  ["switching", "Switching"],
  ["faults", "Faults"],
  ["done_again", "Work done again"],
];
const bars = new Bars("The job's GPU time, by what it went on.", duration, { axis: false });

/** @param {ExplainedJob} job @param {Time} now */
function verdict({ why, state, ended, exit_code: exitCode, progress }, now) {
  if (ended) {
    const how = `${capitalised(state)} ${ago(ended, now)}`;
    return h(
      "div.verdict",
      null,
      h("strong", null, how, exitCode !== null && `, with exit code ${exitCode}`),
      h("p", null, why.reason),
    );
  }
  const time = (/** @type {Time | null} */ at) =>
    at !== null && `${until(at, now)}, at ${moment(Math.max(at, now), now)}`;
  const blocker = (/** @type {Why["blockers"][number]} */ one) =>
    h(
      "div",
      { key: `${one.id} ${one.host}` },
      jobLink(one.id),
      ` of ${one.account}: ${count(one.gpus, "GPU")} on `,
      hostLink(one.host),
      quiet(
        one.protected_until > now ? ` · window ends ${until(one.protected_until, now)}` : " · unprotected",
      ),
    );
  return [
    h("div.verdict", null, h("strong", null, outlook(why, now)), h("p", null, why.reason)),
    facts([
      [
        "Doing",
        progress &&
          `${progress.doing}: ${bytes(progress.done_bytes)}${progress.total_bytes ? ` of ${bytes(progress.total_bytes)}` : ""}`,
      ],
      ["Expected start", time(why.expected_start)],
      ["Earliest start", time(why.earliest_start)],
      [
        "Ahead of it",
        why.jobs_ahead > 0 && `${count(why.jobs_ahead, "job")}, for ${count(why.gpus_ahead, "GPU")}`,
      ],
      ["Blocked by", why.blockers.length > 0 && why.blockers.map(blocker)],
      ["To start sooner", why.remedies.length > 0 && why.remedies.map((remedy) => h("div", null, remedy))],
      [
        "Deadline",
        why.deadline !== null && [
          moment(why.deadline, now),
          why.deadline_at_risk && h("span.bad", null, " · at risk"),
        ],
      ],
      [
        "Cost",
        why.allocated
          ? `${count(why.window_cost_gpu_hours, "GPU-hour")} for each window`
          : "None: it is unallocated, and preemptible at any moment",
      ],
      [
        "Account",
        why.budget && [delivery(why.budget), why.budget.owed_gpu_hours > 0 && " of what it was owed"],
      ],
    ]),
  ];
}

/** Its life from left to right, filled where it held GPUs. @param {Job} job @param {Time} now */
function lifeline({ stints, submitted, ended, account }, now) {
  const span = Math.max((ended ?? now) - submitted, 1e-3);
  const part = (/** @type {Time} */ time) => Math.min(Math.max((time - submitted) / span, 0), 1).toFixed(4);
  const bar = (/** @type {JobStint} */ stint) =>
    stint.began && h("span", { "--from": part(stint.began), "--to": part(stint.stopped ?? now) });
  return h(
    "div.body",
    { "aria-hidden": "true" },
    h("div.lifeline", { "--hue": `var(--${hueOf(account)})` }, stints.map(bar)),
    h(
      "div.pair.aside",
      null,
      h("span", null, `submitted ${moment(submitted, now)}`),
      h("span", null, ended ? `ended ${moment(ended, now)}` : "now"),
    ),
  );
}

/** @param {Job} job @param {Time} now */
function stintsCard(job, now) {
  if (job.stints.length === 0) return card("Stints", null, empty("It has not held a GPU"));
  const latest = job.stints.slice(-MOST_STINTS).reverse();
  return card(
    "Stints",
    quiet(job.stints.length > MOST_STINTS ? `the latest ${MOST_STINTS}` : "newest first"),
    lifeline(job, now),
    table(latest, (stint, index) => stint.acquired ?? index, [
      ["Began", (stint) => (stint.began ? moment(stint.began, now) : quiet("not begun")), "tight"],
      [
        "Where",
        (stint) => [
          hostLink(stint.host),
          stint.members.length > 1 && ` and ${stint.members.length - 1} more`,
        ],
        "tight",
      ],
      ["Ran", (stint) => duration(stint.ran_s), "number"],
      [
        "Window",
        (stint) => [
          stint.window_s > 0 ? duration(stint.window_s) : quiet("none"),
          stint.window_cut_s > 0 && aside(`cut by ${duration(stint.window_cut_s)}`),
        ],
        "number",
      ],
      ["Ended", (stint) => ending(stint) ?? quiet("not yet"), "wide"],
    ]),
  );
}

/** @param {NonNullable<Job["array"]>} array */
function arrayCard({ indices, limit, members }) {
  const some = (/** @type {number[]} */ all) =>
    `${all.slice(0, MOST_INDICES).join(", ")}${all.length > MOST_INDICES ? ", …" : ""}`;
  return card(
    "Members",
    quiet(indices, limit && `, ${limit} at a time`),
    table(Object.entries(members), ([state]) => state, [
      ["State", ([state]) => badge(state), "tight"],
      ["Jobs", ([, all]) => number(all.length), "number"],
      ["Indices", ([, all]) => some(all), "wide"],
    ]),
  );
}

/** @param {Job[]} replicas */
function replicasCard(replicas) {
  return card(
    "Replicas",
    null,
    table(replicas, (one) => one.id, [
      ["Job", (one) => jobLink(one.id, one.replica?.name)],
      ["State", (one) => badge(one.state), "tight"],
      ["Host", (one) => one.host && hostLink(one.host), "tight"],
      ["Reason", (one) => one.reason, "wide"],
    ]),
  );
}

/** A job that is made of others shows those, in place of stints. @param {Job} job @param {Time} now */
function courseCard(job, now) {
  if (job.replicas.length > 0) return replicasCard(job.replicas);
  return job.array ? arrayCard(job.array) : stintsCard(job, now);
}

/** @param {Job} job */
function timeCard({ goodput, account }) {
  const parts = PARTS.filter(([key]) => goodput.gpu_seconds[key] > 0);
  return (
    goodput.goodput_pct !== null &&
    parts.some(([key]) => key !== "queueing") &&
    card(
      "Where its GPU time went",
      quiet(`${percent(goodput.goodput_pct / 100)} goodput`),
      bars.show(
        parts.map(([key, name]) => `${name} · ${duration(goodput.gpu_seconds[key])}`),
        [
          {
            label: "GPU time",
            values: parts.map(([key]) => goodput.gpu_seconds[key]),
            hues: parts.map(([key]) => (key === "useful" ? hueOf(account) : "track")),
          },
        ],
      ),
    )
  );
}

/** @param {Job} job @param {Time} now */
function details(job, now) {
  const image = job.images.at(0);
  return card(
    "Details",
    null,
    facts([
      ["User", h("a", { href: link("queue", "", { user: job.user }) }, job.user)],
      ["Account", h("a", { href: link("budgets", "", { account: job.account }) }, accountName(job.account))],
      ["Part of", job.replica && [jobLink(job.replica.job), `, as ${job.replica.name}`]],
      ["In array", job.array_member && [jobLink(job.array_member.job), `, as ${job.array_member.name}`]],
      ["After", job.after?.length ? job.after.map((id) => h("div", null, jobLink(id))) : null],
      ["Class", job.class],
      ["GPUs", gpusOf(job)],
      ["Window", job.min_runtime_s > 0 ? duration(job.min_runtime_s) : "none"],
      [
        "Ran",
        !job.array && `${duration(job.ran_s)}${job.time_limit_s ? ` of ${duration(job.time_limit_s)}` : ""}`,
      ],
      ["Preemption", job.on_preempt],
      ["Restarts", job.restart_count > 0 && job.restart_count],
      [
        "Last image",
        image &&
          `${bytes(image.bytes)}, ${image.shared ? "shared" : "local"}${image.made ? `, ${ago(image.made, now)}` : ""}`,
      ],
      ["Command", job.command.length > 0 && code(shellWords(job.command))],
      ["Directory", job.directory && code(job.directory)],
      ["Output", job.output && code(job.output)],
    ]),
  );
}

/** The id for a name as the commands take it: 41, 7_3 in an array, or 9.decode.1 for a replica.
 * @param {string} name @param {import("../api.js").Ask} ask */
async function idOf(name, ask) {
  const [, id, rest] = /^(\d+)(_\d+|\..+)?$/.exec(name) ?? [];
  if (id && !rest) return id;
  /** @type {Job | undefined} */
  const whole = id && (await ask(`jobs/${id}`));
  // An array's members follow it in the order of their indices.
  const indices = Object.values(whole?.array?.members ?? {})
    .flat()
    .sort((a, b) => a - b);
  const place = indices.findIndex((index) => `_${index}` === rest);
  const found =
    place >= 0
      ? String(Number(id) + 1 + place)
      : whole?.replicas.find(({ replica }) => replica?.name === name)?.id;
  if (!found) throw new ApiError(404, `There is no job ${name}.`);
  return found;
}

/** @type {import("../app.js").View} */
export async function job(route, ask) {
  /** @type {ExplainedJob & {now: Time}} */
  const shown = await ask(`jobs/${await idOf(route.item, ask)}`);
  const { id, name, now } = shown;
  const warnings = [...shown.obstacles.map(({ rung, cause }) => `Cannot ${rung}: ${cause}`), ...shown.notes];
  return {
    title: `Job ${id}`,
    draw: () => [
      heading(
        [quiet(`Job ${id} `), name, " ", badge(shown.state)],
        `Submitted by ${shown.user} ${ago(shown.submitted, now)}`,
      ),
      h(
        "div.split",
        null,
        h(
          "div.stack",
          null,
          h("section.card", { "aria-label": "Why" }, verdict(shown, now)),
          warnings.length > 0 &&
            card(
              "Good to know",
              null,
              h(
                "ul.list",
                null,
                warnings.map((text) => h("li", null, text)),
              ),
            ),
          courseCard(shown, now),
          timeCard(shown),
        ),
        details(shown, now),
      ),
    ],
  };
}
