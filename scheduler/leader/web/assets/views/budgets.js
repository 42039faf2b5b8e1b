// "Did my team get its share?": the tree of accounts, with owed against delivered.
import { leavesOf } from "../accounts.js";
import { Bars } from "../bars.js";
import { h } from "../dom.js";
import { count, duration, number, percent } from "../format.js";
import {
  accountName,
  aside,
  badge,
  card,
  delivery,
  empty,
  filter,
  heading,
  pager,
  quiet,
  swatch,
  table,
  tile,
} from "../parts.js";
import { link, positive } from "../route.js";
import { hueOf } from "../theme.js";

const ROWS_A_PAGE = 200;
const MOST_BARS = 12;
const bars = new Bars(
  "GPU-hours owed and delivered. The table of accounts has the same figures.",
  (hours) => `${number(hours)} h`,
  { axis: true },
);

/** @param {Account} account */
const shortfall = (account) => Math.max(account.owed_gpu_hours - account.delivered_gpu_hours, 0);

/** @param {Shares} shares @param {(account: Account) => number} figure */
function total(shares, figure) {
  return shares.items.reduce((sum, item) => sum + (item.account.includes("/") ? 0 : figure(item)), 0);
}

/** @param {Shares} shares */
export function deliveryTile(shares) {
  const owed = total(shares, (account) => account.owed_gpu_hours);
  const delivered = total(shares, (account) => account.delivered_gpu_hours);
  const span = duration(shares.lookback_s);
  return owed > 0
    ? tile("Delivered", percent(delivered / owed), `of ${number(owed)} GPU-hours owed in ${span}`)
    : tile("Delivered", "–", `nothing was owed in ${span}`);
}

/** @param {Shares} shares @param {Goodput} goodput */
function tiles(shares, { goodput_pct: useful }) {
  const got = (/** @type {Account} */ account) => account.delivered_gpu_hours / account.owed_gpu_hours;
  const worst = leavesOf(shares.items)
    .filter((account) => shortfall(account) > 0)
    .sort((a, b) => got(a) - got(b))
    .at(0);
  return h(
    "dl.tiles",
    null,
    deliveryTile(shares),
    tile(
      "Least served",
      worst ? percent(got(worst)) : "–",
      worst ? accountName(worst.account) : "no account is short",
    ),
    tile(
      "Used",
      number(total(shares, (account) => account.used_gpu_hours)),
      `charged GPU-hours in ${duration(shares.lookback_s)}`,
    ),
    tile("Goodput", useful === null ? "–" : percent(useful / 100), "of jobs' GPU time in 7d was useful"),
  );
}

/** @param {Account[]} accounts */
function chart(accounts) {
  const owed = leavesOf(accounts).filter((account) => account.owed_gpu_hours > 0);
  const shown =
    owed.length > MOST_BARS
      ? owed.sort((a, b) => b.owed_gpu_hours - a.owed_gpu_hours).slice(0, MOST_BARS)
      : owed;
  const key = quiet(
    shown.length < owed.length && `The ${MOST_BARS} largest. `,
    "Delivered in colour; ",
    swatch("track"),
    "owed and not delivered",
  );
  if (shown.length === 0) {
    return card(
      "Owed and delivered",
      null,
      empty("Nothing is owed yet", "An account is owed time while it has allocated jobs."),
    );
  }
  return card(
    "Owed and delivered",
    key,
    bars.show(
      shown.map(({ account }) => account),
      [
        {
          label: "Delivered",
          values: shown.map((one) => one.delivered_gpu_hours),
          hues: shown.map((one) => hueOf(one.account)),
        },
        { label: "Owed", values: shown.map((one) => one.owed_gpu_hours), hues: shown.map(() => "track") },
      ],
    ),
  );
}

/** @param {Account} item */
function branch({ account, why, funded }) {
  const path = account.split("/");
  return h(
    "div.branch",
    { "--depth": path.length - 1 },
    h(
      "a",
      { href: link("queue", "", { account }), "aria-label": `${account}: its jobs` },
      accountName(account, path.at(-1)),
    ),
    !funded && [" ", badge("unfunded")],
    why && aside(why),
  );
}

/** @param {Account[]} accounts */
function tree(accounts) {
  return table(accounts, ({ account }) => account, [
    ["Account", branch, "wide"],
    ["Entitled to", (one) => [percent(one.entitlement), aside(count(one.entitled_gpus, "GPU"))], "number"],
    [
      "GPUs now",
      (one) => [
        number(one.allocated_gpus + one.unallocated_gpus),
        one.waiting_gpus > 0 && aside(`${number(one.waiting_gpus)} waiting`),
      ],
      "number",
    ],
    [
      "Used",
      (one) => [
        number(one.used_gpu_hours),
        one.cap_gpu_hours !== null && aside(`cap ${number(one.cap_gpu_hours)}`),
      ],
      "number",
    ],
    ["Owed", (one) => number(one.owed_gpu_hours), "number"],
    ["Delivered", (one) => number(one.delivered_gpu_hours), "number"],
    ["Delivered of owed", delivery, "tight"],
  ]);
}

/** @type {import("../app.js").View} */
export async function budgets(route, ask) {
  /** @type {Goodput} */
  const goodput = await ask("goodput");
  const page = positive(route, "page") ?? 0;
  return {
    title: "Budgets",
    draw: (_, shares) => {
      const matches = shares.items.filter(({ account }) => account.includes(route.parameters.account ?? ""));
      return [
        heading(
          "Budgets",
          "An account is owed the lesser of its entitlement and what it asks for. Surplus never hides a shortfall.",
          filter(route, "account", "Account"),
        ),
        tiles(shares, goodput),
        card(
          "Accounts",
          quiet(`GPU-hours over the last ${duration(shares.lookback_s)}; a row includes those below it`),
          matches.length > 0
            ? tree(matches.slice(page * ROWS_A_PAGE, (page + 1) * ROWS_A_PAGE))
            : empty("No account matches"),
          pager(route, page, ROWS_A_PAGE, matches.length, "account"),
        ),
        matches.length > 0 && chart(matches),
      ];
    },
  };
}
