// Tries a request: explains where it would go and why, and sends it if asked to.

import { get, post } from "../api.js";
import { h } from "../dom.js";
import { capabilitiesOf } from "../fleet.js";
import { duration, plural, sentence } from "../format.js";
import { agentLink, capabilityLink, traceLink } from "../links.js";
import { badge, banner, card, choices, empty, field, form, heading, table, when } from "../parts.js";
import { payload } from "../payload.js";

const TIERS = {
  name: "it was asked for by name",
  exact: "it has exactly these labels",
  superset: "it has all of these labels, and more",
  semantic: "its description is the closest",
};

export default function tryCall({ query, user, live, draw }) {
  const instances = live(() => get("agents"));
  let route, reply;

  async function ask(path, request, result) {
    draw();
    await post(path, request).then(
      (data) => (result.data = data),
      (error) => (result.error = error),
    );
    draw();
  }

  async function submit({ action, labels, ...fields }) {
    const request = {
      ...fields,
      capability: fields.capability.trim(),
      agent: fields.agent.trim(),
      labels: labels
        .split(/[,，]/)
        .map((each) => each.trim())
        .filter(Boolean),
    };
    reply = undefined;
    await ask("route", request, (route = {}));
    if (action === "send") await ask("call", request, (reply = {}));
  }

  const view = () => [
    heading("Try a request"),
    h(
      "div.columns.narrow",
      form(
        "form.card.stack",
        submit,
        field("Capability", h("input", { name: "capability", list: "capabilities", value: query.capability })),
        field("Or say what you need", h("input", { name: "description", placeholder: "Will it rain in Suzhou?" })),
        h(
          "div.pair",
          field("Labels", h("input", { name: "labels", placeholder: "weather, china" })),
          field("Agent", h("input", { name: "agent" })),
        ),
        field("Payload (JSON)", h("textarea", { name: "payload", rows: 7, spellcheck: "false" }, "{}")),
        h(
          "div.buttons",
          h("button", { name: "action", value: "explain" }, "Explain the route"),
          h("button.primary", { name: "action", value: "send" }, "Send"),
        ),
        h("p.note", `Explaining calls nobody. Sending makes a real call, as ${user.name}.`),
      ),
      h(
        "div",
        { "aria-live": "polite" },
        card(
          "Route",
          route
            ? when(route, explanation)
            : empty("Nothing tried yet", "Name a capability, give labels, or describe the job."),
        ),
        reply && card("Reply", when(reply, answer)),
      ),
    ),
    choices("capabilities", [...capabilitiesOf(instances.data).keys()]),
  ];
  return { title: "Try", view };
}

function explanation({ failure, agent, capability, tier, candidates = failure.candidates ?? [] }) {
  return [
    failure
      ? problem(failure)
      : banner(
          "good",
          h("span", "It goes to ", h("b", agent), " as ", capabilityLink(capability), `, because ${TIERS[tier]}.`),
        ),
    candidates.length > 0 &&
      table(candidates, (each) => `${each.agent}/${each.capability}`, {
        Candidate: (each) => [capabilityLink(each.capability), h("div.summary", each.agent)],
        "#Labels": (each) => each.label_hits,
        "#Similarity": (each) => each.similarity.toFixed(2),
        "#Score": (each) => each.score.toFixed(2),
        Why: (each) => h("div.prose", each.reason),
      }),
  ];
}

function answer({ failure, ...reply }) {
  if (failure) return [problem(failure), failure.payload && payload(failure.payload)];
  const summary = reply.degraded
    ? [badge("warn", reply.reason), ` The fallback answered. ${reply.message}`]
    : [
        reply.agent ? agentLink(reply.agent) : "It",
        ` ${reply.version} answered in ${duration(reply.seconds)}, after ${plural(reply.attempts, "attempt")}.`,
      ];
  return [banner(reply.degraded ? "warn" : "good", h("span", summary), toTrace(reply)), payload(reply.payload)];
}

function problem(failure) {
  const isWaiting = ["AWAITING_APPROVAL", "INPUT_REQUIRED"].includes(failure.code);
  return banner(
    isWaiting ? "info" : "bad",
    h("span.prose", h("b", failure.code), " ", sentence(failure.message)),
    toTrace(failure),
  );
}

function toTrace({ trace_id }) {
  return trace_id && h("span.action", traceLink(trace_id, "Trace →"));
}
