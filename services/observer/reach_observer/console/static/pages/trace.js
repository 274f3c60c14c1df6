// One trace as a waterfall, with the hop at which a failure began.

import { get } from "../api.js";
import { h } from "../dom.js";
import { duration, moment, plural, sentence } from "../format.js";
import { address, agentLink, capabilityLink } from "../links.js";
import { badge, banner, card, empty, facts, figures, heading, outcome, version, when } from "../parts.js";

const STATES = ["PENDING", "ROUTED", "ACCEPTED", "PROCESSING", "RETRYING"];
const MAX_CAUSES = 5;

export default function tracePage({ name, live }) {
  const trace = live(() => get("trace", { id: name }));
  const isUnknown = () => (trace.data ? !trace.data.hops.length : trace.error?.code === "NOT_FOUND");
  const unknown = () =>
    card(
      "",
      empty(
        "No calls with this id",
        "A call appears within seconds, and stays for the retention period. This page keeps looking.",
      ),
    );
  return {
    title: `Trace ${name.slice(0, 12)}`,
    view: () => [
      heading(["Trace ", h("code", trace.data?.trace_id || name)]),
      isUnknown() ? unknown() : when(trace, content),
    ],
  };
}

function content({ hops, truncated }) {
  const start = Math.min(...hops.map(({ call }) => call.started_at));
  const length = Math.max(...hops.map(({ call }) => call.started_at - start + call.seconds), 1e-6);
  const culprits = hops.filter((hop) => hop.at_fault),
    open = hops.filter((hop) => hop.state);
  return [
    culprits.slice(0, MAX_CAUSES).map((hop) => rootCause(hop, hops)),
    open.length > 0 &&
      banner("info", `${plural(open.length, "call")} in this trace ${open.length > 1 ? "are" : "is"} still open.`),
    truncated && banner("warn", "The trace has more hops than are shown."),
    figures([
      ["Started", moment(start)],
      ["Time", duration(length)],
      ["Hops", hops.length],
      ["Outcome", hops[0].state || hops[0].call.code, hops[0].call.failed && "bad"],
    ]),
    h(
      "section.card.waterfall",
      h(
        "div.hop-row.axis",
        h("span", "Hop"),
        h("span", "Outcome"),
        h(
          "span.ticks",
          [0, 0.5, 1].map((share) => h("span", duration(length * share))),
        ),
        h("span.number", "Time"),
      ),
      hops.map((hop) => row(hop, start, length)),
    ),
  ];
}

function rootCause(hop, hops) {
  const { call } = hop;
  return banner(
    "bad",
    h(
      "span",
      `The failure began at hop ${hops.indexOf(hop) + 1} of ${hops.length}: ${call.source} → `,
      h("b", call.agent || call.capability || call.asked || "(unmatched)"),
      call.agent && [", calling ", capabilityLink(call.capability)],
      `, ended with ${call.code}`,
      call.attempts > 1 && ` after ${call.attempts} attempts`,
      ".",
    ),
    h("a.action", { href: address("traces", { capability: call.capability, code: call.code }) }, "Calls like it →"),
  );
}

function row({ call, level, at_fault, state }, start, length) {
  const share = (seconds) => `${(100 * seconds) / length}%`;
  const tone = at_fault ? "bad" : state ? "info" : call.failed ? "warn" : call.code === "OK" ? "good" : "plain";
  const states = Object.entries(call.state_seconds).sort(([a], [b]) => STATES.indexOf(a) - STATES.indexOf(b));
  return h(
    "details.hop",
    { key: call.span_id, class: at_fault && "at-fault", open: at_fault },
    h(
      "summary.hop-row",
      h(
        "span.who",
        { style: { paddingLeft: `${Math.min(level, 12)}rem` } },
        h("b", call.agent || call.capability || call.asked || "(unmatched)"),
        version(call.version),
        call.agent && h("span.version", call.capability),
      ),
      h(
        "span",
        state ? badge("info", state) : outcome(call),
        at_fault ? badge("solid", "began here") : call.attempts > 1 && h("span.version", `× ${call.attempts}`),
      ),
      h(
        "span.track",
        h("span.bar", { class: tone, style: { left: share(call.started_at - start), width: share(call.seconds) } }),
      ),
      h("span.number", duration(call.seconds)),
    ),
    facts({
      Call: [call.source, " → ", capabilityLink(call.capability), call.asked && `, asked for as ${call.asked}`],
      "Served by": call.agent && [agentLink(call.agent), " ", h("code", call.instance_id), version(call.protocol)],
      Attempts: call.attempts > 0 && [call.attempts, call.faults.length > 0 && ` (${call.faults.join(", ")})`],
      States: states.map(([name, seconds]) => `${sentence(name.toLowerCase())} ${duration(seconds)}`).join(" · "),
      Message: call.msg_id && h("code", call.msg_id),
      Task: call.task_id && h("code", call.task_id),
    }),
  );
}
