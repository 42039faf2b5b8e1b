// Light or dark, and the colours of accounts. The colours themselves are in theme.css.
import { leavesOf } from "./accounts.js";
import { make } from "./dom.js";
import { recall, remember } from "./storage.js";

const THEMES = ["auto", "light", "dark"];
const HUES = 8;
const probe = document.body.appendChild(make("span", { hidden: true }));
/** @type {Map<string, string>} */
const resolved = new Map();
/** @type {Map<string, number>} */
const hues = new Map();
let theme = THEMES.find((name) => name === recall("localStorage", "theme")) ?? "auto";

function apply() {
  document.documentElement.dataset.theme = theme;
  resolved.clear();
  window.dispatchEvent(new Event("themechange"));
}

apply();
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", apply);

export const currentTheme = () => theme;

export function nextTheme() {
  theme = THEMES[(THEMES.indexOf(theme) + 1) % THEMES.length];
  remember("localStorage", "theme", theme);
  apply();
}

/** A variable of theme.css, in the form that a canvas takes. @param {string} name */
export function colour(name) {
  let value = resolved.get(name);
  if (value === undefined) {
    probe.style.color = `var(--${name})`;
    resolved.set(name, (value = getComputedStyle(probe).color));
  }
  return value;
}

/** Each account that takes jobs gets a colour; or each team at the top, if there are too many for that.
 * @param {Account[]} accounts */
export function assignHues(accounts) {
  const leaves = leavesOf(accounts);
  const coloured = leaves.length <= HUES ? leaves : accounts.filter(({ account }) => !account.includes("/"));
  hues.clear();
  for (const { account } of coloured) hues.set(account, hues.size % HUES);
}

/** The accounts that have a colour of their own. */
export const colouredAccounts = () => [...hues.keys()];

/** The name of an account's colour. @param {string} account */
export function hueOf(account) {
  const hue = hues.get(account) ?? hues.get(account.split("/", 1)[0]);
  return hue === undefined ? "hue-other" : `hue-${hue}`;
}
