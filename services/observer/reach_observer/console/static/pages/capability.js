// One capability: its traffic, who serves it, its breakers, its rollout and its policy.

import { get } from "../api.js";
import { h } from "../dom.js";
import { capabilitiesOf, rolloutState } from "../fleet.js";
import { ago, count, duration, percent, plural, rate, span } from "../format.js";
import { address, agentLink, capabilityLink } from "../links.js";
import { badge, banner, card, empty, facts, figures, heading, table, version, when } from "../parts.js";
import { failedShare, flowTable, readFlows, total, windowChoice } from "../traffic.js";

export default function capabilityPage({ name, query, live }) {
  const { seconds = 300 } = query;
  const policy = live(() => get("policy")),
    instances = live(() => get("agents")),
    health = live(() => get("health"));
  const flows = live(() => readFlows(seconds));

  function content(data) {
    const id = data.capabilities.find((each) => each.aliases?.includes(name))?.id ?? name;
    const known = capabilitiesOf(instances.data, data).get(id);
    const capability = known ?? { id, entry: {}, instances: [] };
    const own = flows.data?.filter((flow) => flow.capability === id) ?? [],
      sum = total(own);
    if (!known && instances.data && !own.length) {
      return card(
        "",
        empty(
          "No such capability",
          "No agent offers it, the policy does not list it, and nobody has called it in this period.",
        ),
      );
    }
    const { description, entry, rollout } = capability;
    return [
      description && h("p.prose.lead", description),
      own.length > 0 &&
        figures([
          ["Calls", count(sum.calls)],
          ["Rate", rate(sum.rate)],
          ["Failed", percent(sum.share), sum.tone],
          ["Worst p95", duration(sum.p95)],
        ]),
      sum.tone !== "good" && entry.impact && banner(sum.tone, h("span", h("b", "Impact: "), entry.impact)),
      h(
        "div.columns",
        h(
          "div",
          card(
            "Versions and breakers",
            when(instances, () => versions(capability, own)),
          ),
          card(
            "Rollout",
            rollout ? progress(rollout) : h("p.note", "None. Start one with ", h("code", "reach rollout start"), "."),
          ),
        ),
        card(
          "Policy",
          rules(capability, data),
          h(
            "p.note",
            data.revision ? `Revision ${data.revision}. Change it with ` : "Nothing has been applied. Set policy with ",
            h("code", "reach apply"),
            ".",
          ),
        ),
      ),
      card(
        "Callers",
        when(flows, () => (own.length ? flowTable(own, seconds) : h("p.note", "No calls in this period."))),
      ),
    ];
  }

  function versions({ id, entry, instances: offering }, own) {
    if (entry.forward_to) return h("p.note", "It is served by ", capabilityLink(entry.forward_to), ".");
    if (entry.human || entry.notify) return h("p.note", "It is served by a person.");
    if (!offering.length) return banner("warn", "No instance offers it.");
    const calls = ([first]) => own.filter((flow) => flow.agent === first.name && flow.version === first.version);
    const isServing = (each) => !each.draining && !health.data?.unreachable[each.instance_id];
    const keyOf = (each) => `${each.name}/${each.version}`;
    return table([...Map.groupBy(offering, keyOf).values()], ([first]) => keyOf(first), {
      Agent: ([first]) => [agentLink(first.name), version(first.version)],
      "#Serving": (group) => `${group.filter(isServing).length} of ${group.length}`,
      "#Calls": (group) => count(total(calls(group)).calls),
      "#Failed": (group) => failedShare(calls(group)),
      Breaker: ([first]) => breaker(id, first),
    });
  }

  function breaker(id, instance) {
    if (!health.data || health.error) return badge("plain", "unknown");
    const open = health.data.open_breakers.find(
      (each) => each.capability === id && each.agent === instance.name && each.version === instance.version,
    );
    if (!open) return badge("good", "closed");
    return [
      badge("bad", open.routers < health.data.routers ? `open at ${plural(open.routers, "router")}` : "open"),
      h(
        "span.version",
        open.probe_in_seconds ? `probe in ${span(Math.ceil(open.probe_in_seconds))}` : "the next call probes",
      ),
    ];
  }

  const controls = () => [
    h("a.button", { href: address("traces", { capability: name, failed: true, seconds }) }, "Failing traces"),
    h("a.button", { href: address("try", { capability: name }) }, "Try it"),
    windowChoice(`capability/${encodeURIComponent(name)}`, query),
  ];
  return { title: name, view: () => [heading(name, controls()), when(policy, content)] };
}

function progress(rollout) {
  const isOn = rollout.percentage > 0;
  const toneOf = (index) => (index < rollout.step ? "good" : index > rollout.step ? "plain" : isOn ? "info" : "bad");
  return [
    h(
      "ol.steps",
      rollout.steps.map((step, index) =>
        h("li", { class: toneOf(index), "aria-current": index === rollout.step && "step" }, `${step}%`),
      ),
    ),
    facts({
      State: rolloutState(rollout),
      Reason: rollout.reason,
      "Never served by": rollout.barred?.join(", "),
      "Each step": `${plural(rollout.step_calls, "call")} and ${span(rollout.step_seconds)}`,
      Started: `${ago(rollout.started_at)} by ${rollout.author}`,
    }),
  ];
}

/** What applies, in words. Keys that have no wording here are shown as they were written. */
function rules({ entry, idempotent: agentsSaySo, instances, rollout }, { defaults, tiers }) {
  const {
    description,
    examples,
    idempotent,
    timeout,
    strategy,
    retry,
    circuit_breaker,
    split,
    rate_limit,
    approval,
    fallback,
    ...rest
  } = entry;
  const marked = (isSet, text) => [text, !isSet && h("span.version", "default")];
  const retries = { ...defaults.retry, ...retry },
    rule = { ...defaults.circuit_breaker, ...circuit_breaker };
  const isServedHere = !(entry.forward_to || entry.human || entry.notify);
  const written = (value) =>
    typeof value === "string" ? value : Array.isArray(value) ? value.join(", ") : h("code", JSON.stringify(value));
  return facts({
    ...(isServedHere && {
      Kind:
        (idempotent ?? (agentsSaySo && instances.length > 0))
          ? "Idempotent: safe to retry"
          : "A write: never run twice",
      Strategy: marked(strategy, (strategy ?? defaults.strategy).replace("_", " ")),
      Retries: marked(
        retry,
        retries.max_retries
          ? `${retries.max_retries}, after ${retries.backoff_ms.slice(0, retries.max_retries).join(", ")} ms`
          : "None",
      ),
      Breaker: marked(
        circuit_breaker,
        `Opens above ${percent(rule.failure_threshold)} failures among more than ${plural(rule.min_calls, "call")} ` +
          `in ${duration(rule.window_seconds)}; probes after ${duration(rule.open_seconds)}`,
      ),
    }),
    Timeout: marked(
      timeout,
      timeout ? `${duration(tiers[timeout] ?? timeout)} of silence` : "The agent's own, else 24 s",
    ),
    Split: split?.length && [
      split.map((share) => `${share.agent ?? ""} ${share.version}: ${share.weight}`.trim()).join(", "),
      rollout && h("span.version", "overridden by the rollout"),
    ],
    "Rate limit": rate_limit && [
      rate_limit.per_second ? `${rate_limit.per_second}/s` : `${rate_limit.per_minute}/min`,
      rate_limit.per === "caller" && " for each caller",
      rate_limit.burst && `, in bursts of ${rate_limit.burst}`,
      rate_limit.wait && "; the rest wait",
    ],
    Approval: approval && [approval.channel ? `On ${approval.channel}` : "In the inbox", approval.when && [", when ", h("code", approval.when)]],
    Fallback: fallback && [
      fallback.message,
      " ",
      fallback.payload != null && h("code", JSON.stringify(fallback.payload)),
    ],
    ...Object.fromEntries(
      Object.entries(rest).map(([key, value]) => [
        key[0].toUpperCase() + key.slice(1).replaceAll("_", " "),
        value !== null && written(value),
      ]),
    ),
  });
}
