// What surrounds every view, and what stands in for one when the leader gives no answer.
import { hasToken } from "./api.js";
import { h } from "./dom.js";
import { clock } from "./format.js";
import { code, quiet } from "./parts.js";
import { link } from "./route.js";
import { currentTheme, nextTheme } from "./theme.js";

/** @import {ApiError} from "./api.js" */
/** @import {Child} from "./dom.js" */

const SECTIONS = [
  ["", "Overview"],
  ["queue", "Queue"],
  ["budgets", "Budgets"],
  ["hosts", "Hosts"],
];

/** @param {(text: string) => void} take is given the form's one field */
function submitted(take) {
  return (/** @type {SubmitEvent & {target: HTMLFormElement}} */ event) => {
    event.preventDefault();
    const text = event.target.querySelector("input")?.value.trim();
    event.target.reset();
    if (text) take(text);
  };
}

/** @param {string} section @param {Cluster | null} cluster @param {"live" | "paused" | "offline" | "locked"} status
 * @param {() => void} togglePause */
export function topBar(section, cluster, status, togglePause) {
  const current = section === "jobs" ? "queue" : section;
  return h(
    "header.top",
    null,
    h("button.skip", { onclick: () => document.querySelector("main")?.focus() }, "Skip to the content"),
    h("span.brand", null, h("img", { src: "icon.svg", alt: "", width: 22, height: 22 }), "gpurota"),
    cluster?.label && h("span.label", null, cluster.label),
    h(
      "nav",
      { "aria-label": "Views" },
      SECTIONS.map(([name, title]) =>
        h("a", { href: link(name), "aria-current": name === current && "page" }, title),
      ),
    ),
    h(
      "form",
      { role: "search", onsubmit: submitted((id) => (location.hash = link("jobs", id))) },
      h("input", {
        id: "find",
        placeholder: "Go to job  /",
        "aria-label": "Go to the job with this id",
        autocomplete: "off",
      }),
    ),
    h(
      "button.status",
      {
        id: "pause",
        class: status,
        onclick: togglePause,
        title: status === "paused" ? "Resume updates" : "Pause updates",
      },
      { live: "Live", paused: "Paused", offline: "Offline", locked: "Locked" }[status],
    ),
    h("button", { id: "theme", onclick: nextTheme }, `Theme: ${currentTheme()}`),
  );
}

/** @param {Cluster | null} cluster @param {() => void} forgetToken */
export function bottomBar(cluster, forgetToken) {
  const zone = Intl.DateTimeFormat().resolvedOptions().timeZone;
  return (
    cluster &&
    h(
      "footer.bottom",
      null,
      quiet(
        `gpurota ${cluster.version} · as of `,
        h("time", null, clock(cluster.now)),
        ` · times are in ${zone}`,
      ),
      hasToken() && h("button", { onclick: forgetToken }, "Forget the token"),
    )
  );
}

/** @param {string} title @param {Child[]} body */
const notice = (title, ...body) => h("div.notice.card", null, h("h1", null, title), ...body);

/** @param {(token: string) => void} take */
export function tokenForm(take) {
  return notice(
    "This cluster needs a token",
    h(
      "p",
      null,
      "An operator has it, in the file that ",
      code("web_token_file"),
      " names. It is kept only in this tab.",
    ),
    h(
      "form",
      { onsubmit: submitted(take) },
      h("input", {
        id: "token",
        type: "password",
        required: true,
        pattern: "\\s*[!-~]+\\s*",
        title: "One word of ASCII characters",
        placeholder: "Token",
        "aria-label": "Token",
        autocomplete: "current-password",
      }),
      h("button.primary", null, "Open"),
    ),
    h("p.bad", { role: "alert" }, hasToken() && "The leader refused that token."),
  );
}

/** @param {ApiError} error @returns {[title: string, advice: Child]} */
function explain({ status, message }) {
  if (status === 0) return ["The leader does not answer", "This page keeps trying."];
  if (status === 503 && /standby/.test(message)) {
    return [
      "This leader is a standby",
      "Open the page of the one that leads. This page fills if this one takes over.",
    ];
  }
  if (status === 503) return ["The leader is busy", "This page keeps trying."];
  const home = h("a", { href: link("") }, "Go to the overview");
  return [status === 404 ? "Not found" : "This cannot be shown", [message, h("br"), home]];
}

/** In place of a view. @param {ApiError} error */
export function failure(error) {
  const [title, advice] = explain(error);
  return notice(title, h("p", null, advice));
}

/** Above a view that is out of date. @param {ApiError} error @param {Time} asOf */
export function staleBanner(error, asOf) {
  const [title, advice] = explain(error);
  return h(
    "p.banner",
    null,
    h("strong", null, `${title}. `),
    `What you see is from ${clock(asOf)}. `,
    advice,
  );
}
