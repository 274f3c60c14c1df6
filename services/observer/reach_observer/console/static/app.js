// The frame around the pages: who is signed in, which page the address names, and when to draw it.
//
// A page is a function of {name, query, user, live, draw, refresh} that returns {title, view}. It reads through
// `live`, and `view` is called again whenever an answer arrives.

import * as api from "./api.js";
import { h, show } from "./dom.js";
import { Live } from "./live.js";
import agents from "./pages/agents.js";
import capabilities from "./pages/capabilities.js";
import capability from "./pages/capability.js";
import inFlight from "./pages/in-flight.js";
import inbox from "./pages/inbox.js";
import login from "./pages/login.js";
import topology from "./pages/topology.js";
import trace from "./pages/trace.js";
import traces from "./pages/traces.js";
import tryCall from "./pages/try.js";
import { empty, when } from "./parts.js";

const TABS = [
  { label: "Topology", pages: { "": topology } },
  { label: "Agents", pages: { agents } },
  { label: "Capabilities", pages: { capabilities, capability } },
  { label: "Traces", pages: { traces, trace } },
  { label: "In flight", pages: { "in-flight": inFlight } },
  { label: "Inbox", pages: { inbox } },
  { label: "Try", pages: { try: tryCall } },
];

const COPIES_REMAIN =
  "This browser is signed out, but that could not be recorded. If its session was copied, revoke the token.";

const root = document.getElementById("app");
let account, waiting, page, tab;
let sources = [];

function start() {
  account = new Live(
    () => api.get("session"),
    () => (page || !account.data ? draw() : enter()),
  );
  draw();
}

function enter() {
  if (user().has("approver")) waiting = new Live(countWaiting, draw);
  open();
}

async function countWaiting() {
  return (await Promise.all([api.get("approvals"), api.get("unmatched")])).flat().length;
}

async function leave(reason) {
  for (const source of [account, waiting, ...sources]) source?.stop();
  account = waiting = page = undefined;
  document.querySelector("dialog")?.close();
  const recorded = await api.signOut();
  login(root, reason || (recorded ? "" : COPIES_REMAIN), start);
}

function user() {
  const { roles } = account.data;
  return { ...account.data, has: (role) => roles.includes(role) || roles.includes("admin") };
}

function open() {
  for (const source of sources) source.stop();
  const own = (sources = []);
  const [, section = "", name = "", query] = location.hash.match(/^#\/([^/?]*)\/?([^?]*)\??(.*)/) ?? [];
  tab = TABS.find((each) => Object.hasOwn(each.pages, section));
  page = (tab?.pages[section] ?? missing)({
    // Unlike decodeURIComponent, this takes a link that was cut short.
    name: new URLSearchParams(`name=${name.replaceAll("+", "%2B")}`).get("name"),
    query: Object.fromEntries(new URLSearchParams(query)),
    user: user(),
    live: (read, options) => own[own.push(new Live(read, draw, options)) - 1],
    draw,
    refresh: () => Promise.all([waiting, ...own].map((source) => source?.refresh())),
  });
  document.title = `${page.title} · Agent-Reach`;
  draw();
}

function missing() {
  return { title: "No such page", view: () => empty("No such page", "Choose one of those above.") };
}

function draw() {
  if (!account) return;
  if (page) show(root, header(), h("main", { key: location.hash, tabindex: -1 }, page.view()));
  else
    show(
      root,
      h(
        "main",
        when(account, () => null),
      ),
    );
}

function header() {
  const { name, tenant, roles } = account.data;
  return h(
    "header.top",
    h("button.skip", { onclick: () => root.querySelector("main").focus() }, "Skip to content"),
    h("a.brand", { href: "#/" }, h("img", { src: "static/icon.svg", alt: "" }), "Agent-Reach"),
    h(
      "nav",
      { "aria-label": "Pages" },
      TABS.map((each) =>
        h(
          "a",
          { href: `#/${Object.keys(each.pages)[0]}`, "aria-current": each === tab && "page" },
          each.label,
          each.pages.inbox && waiting?.data > 0 && h("span.count", waiting.data),
        ),
      ),
    ),
    h("span.account", { title: `Roles: ${roles.join(", ") || "none"}` }, h("b", name), ` · ${tenant}`),
    h("button.quiet", { onclick: () => leave("") }, "Sign out"),
  );
}

api.session.addEventListener("ended", (event) => account && leave(`You were signed out: ${event.detail}.`));
addEventListener("hashchange", () => {
  if (!page) return;
  open();
  if (document.activeElement === document.body) root.querySelector("main").focus({ preventScroll: true });
});

if (api.hasSession()) start();
else login(root, "", start);
