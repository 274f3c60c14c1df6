// Turns flows into nodes and edges, and finds where failures begin.

import { total } from "../traffic.js";

export function graphOf(flows, instances = []) {
  const served = flows.filter((flow) => flow.agent);
  const offers = instances.flatMap(({ name, capabilities }) =>
    capabilities.map(({ id }) => ({ capability: id, agent: name })),
  );
  const servers = Map.groupBy([...served, ...offers], (each) => each.capability);
  const nodes = new Map();
  const node = (id, name, kind) => nodes.get(id) ?? nodes.set(id, { id, name, kind, into: [], out: [] }).get(id);

  function target({ agent, capability, kind }) {
    // A call that an open breaker or a limit turned away names no agent, but is meant for one.
    const [meant, other] = new Set(agent ? [agent] : servers.get(capability)?.map((each) => each.agent));
    if (meant && !other) return node(meant, meant, "agent");
    // No agent's name has a slash.
    if (kind === "human") return node(`person/${capability}`, capability, "person");
    return node(`nobody/${capability}`, capability || "(unmatched)", "nobody");
  }

  for (const flow of served) node(flow.agent, flow.agent, flow.kind === "system" ? "system" : "agent");
  for (const { name, is_system } of instances) if (is_system && nodes.has(name)) nodes.get(name).kind = "system";
  const pairs = flows.map((flow) => ({ flow, to: target(flow) }));
  const names = new Set(instances.map((instance) => instance.name));
  const edges = [...Map.groupBy(pairs, ({ flow, to }) => `${flow.source} ${to.id}`)].map(([id, members]) => {
    const own = members.map((each) => each.flow),
      source = own[0].source;
    const from = node(source, source, names.has(source) ? "agent" : "caller"),
      to = members[0].to;
    const edge = { id, from, to, flows: own, ...total(own) };
    from.out.push(edge);
    to.into.push(edge);
    return edge;
  });
  for (const each of nodes.values()) {
    each.served = total(flowsOf(each.into));
    each.isFailing = each.into.some((edge) => edge.tone !== "good");
  }
  markOrigins([...nodes.values()]);
  const byId = (a, b) => a.id.localeCompare(b.id);
  return { nodes: [...nodes.values()].sort(byId), edges: edges.sort(byId) };
}

/** Failures begin at a node whose own calls do not explain even half of them. `caused` is how many begin there. */
function markOrigins(nodes) {
  const suspects = new Map(nodes.filter((node) => node.isFailing).map((node) => [node, node.served.failures]));
  for (const [node, caused] of suspects) {
    const own = node.out.filter((edge) => edge.to !== node);
    // A call that runs out of time cancels the one that it waits for, which so shows no failure itself.
    const ranOut = ended(node.into, "TIMEOUT", "OUTCOME_UNKNOWN", "CANCELLED") >= caused / 2;
    const awaited = own.filter((edge) => ranOut && ended([edge], "CANCELLED") >= caused / 2);
    for (const edge of awaited) if (!suspects.has(edge.to)) suspects.set(edge.to, ended([edge], "CANCELLED"));
    node.isOrigin = !awaited.length && total(flowsOf(own)).failures < caused / 2;
    node.caused = caused;
  }
}

export function flowsOf(edges) {
  return edges.flatMap((edge) => edge.flows);
}

function ended(edges, ...codes) {
  const counts = flowsOf(edges).flatMap((flow) => codes.map((code) => Number(flow.codes[code] ?? 0)));
  return counts.reduce((sum, each) => sum + each, 0);
}

/** All that leads to the node, and all that it leads to. */
export function around(graph, centre) {
  const edges = new Set();
  for (const [side, end] of [
    ["into", "from"],
    ["out", "to"],
  ]) {
    const reached = new Set([centre]);
    for (const node of reached) {
      for (const edge of node[side]) {
        edges.add(edge);
        reached.add(edge[end]);
      }
    }
  }
  return keeping(graph, (edge) => edges.has(edge));
}

export function keeping(graph, isKept) {
  const edges = graph.edges.filter(isKept);
  const ends = new Set(edges.flatMap((edge) => [edge.from, edge.to]));
  return { nodes: graph.nodes.filter((node) => ends.has(node)), edges };
}
