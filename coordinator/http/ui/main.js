// Asks for the key where one is needed, and then keeps the page up to date.

const REFRESH_MS = 1000;
const PATIENCE_MS = 10000;

let nextRefresh;

function healthOf(state) {
  const states = state.models.flatMap((model) => model.replicas.map((replica) => replica.state));
  if (state.is_draining) return "draining";
  return states.includes("ready") ? "serving" : states.includes("loading") ? "loading" : "no replica";
}

function showCluster(state) {
  byId("door").hidden = true;
  byId("board").hidden = false;
  byId("lock").hidden = !sessionStorage.getItem(KEY_ITEM);
  byId("cluster").classList.remove("stale");
  showState(byId("health"), healthOf(state));
  byId("totals").textContent = [`${countText(state.done, "request")} done`, `${numberText(state.failed)} failed`,
    countText(state.failovers, "failover"), `version ${state.version}`].join(" · ");
  showCharts(state.history);
  showMap(state.models);
  offerModels(state.models);
}

function askForKey() {
  byId("door-problem").textContent = sessionStorage.getItem(KEY_ITEM) ? "The server does not take that key." : "";
  sessionStorage.removeItem(KEY_ITEM);
  showState(byId("health"), "locked");
  byId("totals").textContent = "";
  byId("board").hidden = byId("lock").hidden = true;
  byId("door").hidden = false;
  byId("key").focus();
}

async function refresh() {
  try {
    const response = await request("ui/state", { signal: AbortSignal.timeout(PATIENCE_MS) });
    if (response.status === 401) return askForKey();
    showCluster(await response.json());
  } catch {
    showState(byId("health"), "unreachable");
    byId("cluster").classList.add("stale");
  }
  refreshLater();
}

// A tab that nobody sees asks for nothing.
function refreshLater() {
  clearTimeout(nextRefresh);
  nextRefresh = setTimeout(() => (document.hidden ? refreshLater() : refresh()), REFRESH_MS);
}

byId("door").addEventListener("submit", (event) => {
  event.preventDefault();
  sessionStorage.setItem(KEY_ITEM, byId("key").value.trim());
  byId("key").value = "";
  refresh();
});
byId("lock").addEventListener("click", () => {
  sessionStorage.removeItem(KEY_ITEM);
  location.reload();
});
refresh();
