// Who calls whom, and where it goes wrong.

import { get } from "../api.js";
import { h } from "../dom.js";
import { count, percent, plural, rate } from "../format.js";
import { address, capabilityLink } from "../links.js";
import { banner, card, choices, empty, figures, heading, when } from "../parts.js";
import { Drawing } from "../topology/drawing.js";
import { around, flowsOf, graphOf, keeping } from "../topology/graph.js";
import { flowTable, readFlows, total, windowChoice } from "../traffic.js";

const MAX_WARNINGS = 4;
const LEGEND = { good: "under 1% fail", warn: "1–5% fail", bad: "5% or more fail" };

export default function topology({ query, live, draw }) {
  const { seconds = 300 } = query;
  const flows = live(() => readFlows(seconds)),
    instances = live(() => get("agents")),
    health = live(() => get("health"));
  const changed = (fields) => address("", { ...query, ...fields });
  let drawing = new Drawing();

  function content(data) {
    if (!data.length) {
      return card(
        "",
        empty(
          "No calls in this period",
          "Each agent appears here with its first call. ",
          h("a", { href: "#/try" }, "Try one"),
          ".",
        ),
      );
    }
    const whole = graphOf(data, instances.data),
      sum = total(data),
      breakers = health.data?.open_breakers;
    const chosen = whole.nodes.find((node) => node.id === query.around);
    let graph = chosen ? around(whole, chosen) : whole;
    if (query.failing) graph = keeping(graph, (edge) => edge.tone !== "good" || (edge.from.caused && edge.to.caused));
    const origins = whole.nodes.filter((node) => node.isOrigin).sort((a, b) => b.caused - a.caused);
    return [
      figures([
        ["Calls", count(sum.calls)],
        ["Rate", rate(sum.rate)],
        ["Failed", percent(sum.share), sum.tone],
        ["Instances", instances.data?.length ?? "–"],
        ["Open breakers", breakers?.length ?? "–", breakers?.length > 0 && "bad"],
      ]),
      origins.slice(0, MAX_WARNINGS).map(warning),
      origins.length > MAX_WARNINGS &&
        h("p.note", `Failures also begin in ${plural(origins.length - MAX_WARNINGS, "other place")}.`),
      h(
        "section.card",
        toolbar(whole, chosen),
        graph.edges.length
          ? h(
              "div.canvas",
              drawing.draw(graph, chosen, (node) => changed({ around: node === chosen ? "" : node.id })),
            )
          : empty("Nothing here is failing", "On every edge, under 1% of calls fail."),
      ),
      graph.edges.length > 0 && card("Flows", flowTable(flowsOf(graph.edges), seconds)),
    ];
  }

  function warning(node) {
    const weight = (flow) => (node.isFailing ? flow.failures : Number(flow.codes.CANCELLED ?? 0));
    const { capability } = flowsOf(node.into).sort((a, b) => weight(b) - weight(a))[0];
    const isOpen = health.data?.open_breakers.some((breaker) => breaker.agent === node.id);
    const [fate, filter] = node.isFailing
      ? ["failed", { failed: true }]
      : ["outlasted their callers", { code: "CANCELLED" }];
    const tally = `${count(node.caused)} of ${plural(node.served.calls, "call")} ${fate}`;
    return banner(
      node.isFailing && node.into.every((edge) => edge.tone !== "bad") ? "warn" : "bad",
      h(
        "span",
        "Failures begin at ",
        h("b", node.name),
        `: ${tally}, most of them to `,
        capabilityLink(capability),
        ".",
        isOpen && " Its breaker is open.",
      ),
      h("a.action", { href: address("traces", { capability, ...filter, seconds }) }, "Failing traces →"),
    );
  }

  function toolbar(graph, chosen) {
    function find(event) {
      const node = graph.nodes.find((each) => each.name === event.target.value);
      if (node) location.hash = changed({ around: node.id });
    }
    function tidy() {
      drawing = new Drawing();
      draw();
    }
    return h(
      "div.toolbar",
      h("input", {
        type: "search",
        list: "nodes",
        placeholder: "Find an agent",
        "aria-label": "Find an agent",
        onchange: find,
      }),
      choices(
        "nodes",
        graph.nodes.map((node) => node.name),
      ),
      h(
        "a.button",
        { href: changed({ failing: !query.failing }), class: query.failing && "on" },
        query.failing ? "Only failing ✕" : "Only failing",
      ),
      chosen && h("a.button.on", { href: changed({ around: "" }) }, `Around ${chosen.name} ✕`),
      h("button", { onclick: tidy, title: "Nodes keep their places until you ask" }, "Rearrange"),
      h(
        "span.legend",
        Object.entries(LEGEND).map(([tone, text]) => h("span", { class: tone }, text)),
      ),
    );
  }

  // The first drawing fixes the places, and the instances tell whom some flows are meant for.
  const settled = () => (instances.data || instances.error ? flows : { error: flows.error });
  return { title: "Topology", view: () => [heading("Topology", windowChoice("", query)), when(settled(), content)] };
}
