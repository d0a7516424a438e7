// Where each model lies: its replicas, their stages and ranks, and the hosts' memory.

const MEMORY_KINDS = { weights: "weights", kv: "KV cache", state: "recurrent state" };

const memoryOf = (rank) => rank.weights + rank.kv + rank.state;
const kvShareOf = (replica) => replica.kv_pages_used / (replica.kv_pages || 1);
const loadedShareOf = (replica) => (replica.state === "loading" ? replica.progress : 1);

function rangeText(noun, [first, count]) {
  return count === 0 ? `no ${noun}s` : count === 1 ? `${noun} ${first}` : `${noun}s ${first}–${first + count - 1}`;
}

// The memory of some ranks, in a bar whose full width stands for `scale` bytes.
function drawBar(ranks, scale) {
  const bar = element("div", "bar");
  const sizes = [];
  for (const [kind, name] of Object.entries(MEMORY_KINDS)) {
    const bytes = sum(ranks, (rank) => rank[kind]);
    if (bytes === 0) continue;
    bar.appendChild(element("span", kind)).style.width = `${(100 * bytes) / scale}%`;
    sizes.push(`${name} ${sizeText(bytes)}`);
  }
  bar.title = sizes.join(", ");
  return bar;
}

function drawRank(rank, scale) {
  return element("div", "rank",
    element("div", "heading", `rank ${rank.number}`, element("span", "faint end", sizeText(memoryOf(rank)))),
    drawBar([rank], scale),
    element("div", "faint", rangeText("head", rank.heads)));
}

function drawStage([number, ranks], scale) {
  const title = `stage ${number} · ${rangeText("layer", ranks[0].layers)}`;
  return element("div", "stage", ...groupBy(ranks, (rank) => rank.host).flatMap(([host, own]) => [
    element("div", "heading", element("h3", "", host), element("span", "faint end", title)),
    element("div", "ranks", ...own.map((rank) => drawRank(rank, scale))),
  ]));
}

// A replica's shape never changes, so it is drawn once, and `update` shows the rest.
function drawReplica(replica, hasRivals) {
  const ranks = replica.ranks.map((rank, number) => ({ ...rank, number }));
  const scale = largest(ranks, memoryOf);
  const facts = [`${replica.dtype} on ${replica.device}`, `tp ${replica.tp} × pp ${replica.pp}`,
    `context ${numberText(replica.context)}`, ...(hasRivals ? [`version ${replica.version}`] : [])];
  const [pill, load, progress] = [element("span", "pill"), element("span", "faint end"), element("progress", "")];
  const node = element("div", "replica",
    element("div", "heading", element("h3", "", `Replica ${replica.id}`), pill, element("span", "faint", facts.join(" · ")), load),
    progress,
    element("div", "stages", ...groupBy(ranks, (rank) => rank.stage).map((stage) => drawStage(stage, scale))));

  function update(now) {
    const isLoading = now.state === "loading";
    showState(pill, now.state, isLoading ? `loading ${percentText(now.progress)}` : now.state);
    load.textContent = `${now.requests} of ${countText(now.max_requests, "request")}`;
    progress.hidden = !isLoading;
    progress.value = now.progress;
    node.dataset.state = now.state;
    node.style.setProperty("--loaded", percentText(loadedShareOf(now)));
    node.style.setProperty("--kv-used", percentText(kvShareOf(now)));
  }
  return { node, update };
}

function drawModel(model) {
  const hasRivals = groupBy(model.replicas, (replica) => replica.version).length > 1;
  const replicas = model.replicas.map((replica) => drawReplica(replica, hasRivals));
  const load = element("span", "faint end");
  const node = element("section", "card model",
    element("div", "heading",
      element("h2", "", model.id || "No model yet"),
      element("span", "faint", model.replicas[0]?.family ?? "no replica has joined"), load),
    ...replicas.map((replica) => replica.node));

  function update(now) {
    load.textContent = now.is_listed ? `${numberText(now.waiting)} waiting` : "takes no new requests";
    replicas.forEach((replica, i) => replica.update(now.replicas[i]));
  }
  return { node, update };
}

function drawLegend(ranks) {
  const entries = [["weights", "weights"], ["kv", "KV cache in use"], ["kv free", "KV cache free"]];
  if (ranks.some((rank) => rank.state)) entries.push(["state", MEMORY_KINDS.state]);
  return element("span", "legend faint end", ...entries.flatMap(([kind, name]) => [element("i", kind), name]));
}

function showHosts(replicas) {
  const ranks = replicas.flatMap((replica) => replica.ranks.map((rank) => ({ ...rank, replica })));
  const hosts = groupBy(ranks, (rank) => rank.host);
  const scale = largest(hosts, ([, own]) => sum(own, memoryOf));
  const rows = hosts.map(([host, own]) => {
    const figures = `${countText(own.length, "rank")} · ${sizeText(sum(own, memoryOf))}`;
    const row = element("div", "host", element("h3", "", host), drawBar(own, scale), element("span", "faint", figures));
    const filled = (kind, shareOf) =>
      percentText(sum(own, (rank) => rank[kind] * shareOf(rank.replica)) / (sum(own, (rank) => rank[kind]) || 1));
    row.style.setProperty("--loaded", filled("weights", loadedShareOf));
    row.style.setProperty("--kv-used", filled("kv", kvShareOf));
    return row;
  });
  byId("hosts").hidden = hosts.length === 0;
  byId("hosts").replaceChildren(element("div", "heading", element("h2", "", "Memory by host"), drawLegend(ranks)), ...rows);
}

let drawnMap = { shape: "", models: [] };

function showMap(models) {
  const shape = JSON.stringify(models.map((model) => [model.id, model.replicas.map(({ id, ranks }) => [id, ranks])]));
  if (shape !== drawnMap.shape) {
    drawnMap = { shape, models: models.map(drawModel) };
    byId("models").replaceChildren(...drawnMap.models.map((model) => model.node));
  }
  drawnMap.models.forEach((model, i) => model.update(models[i]));
  showHosts(models.flatMap((model) => model.replicas));
}
