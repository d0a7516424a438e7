// Load and speed over time.

const SMOOTHING_MOMENTS = 5;
const SHORTEST_WINDOW_SECONDS = 30;

// Turns a counter into its growth in a second.
const rateOf = (name) => (moment, index, history) => {
  const earlier = history[Math.max(index - SMOOTHING_MOMENTS, 0)];
  return (moment[name] - earlier[name]) / (moment.time - earlier.time || 1);
};

const CHARTS = [
  { title: "Writing", format: numberText, series: [{ unit: "tokens/s", tone: "weights", read: rateOf("generated") }] },
  { title: "Reading prompts", format: numberText, series: [{ unit: "tokens/s", tone: "state", read: rateOf("prompt") }] },
  {
    title: "Requests",
    format: numberText,
    series: [
      { unit: "running", tone: "good", read: (moment) => moment.running },
      { unit: "waiting", tone: "busy", read: (moment) => moment.waiting },
    ],
  },
  { title: "KV cache", format: percentText, series: [{ unit: "in use", tone: "kv", read: (moment) => moment.kv }] },
];

function drawing(tag, attributes, ...children) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}

// The points lie in a unit square, with the present at its right edge.
function drawSeries(points, tone) {
  const line = `M${points.join("L")}`;
  const area = `${line}V1H${points[0][0]}Z`;
  const group = drawing("g", {}, drawing("path", { class: "area", d: area }), drawing("path", { class: "line", d: line }));
  group.style.setProperty("--tone", `var(--${tone})`);
  return group;
}

function drawChart({ title, format, series }, history) {
  const now = history.at(-1).time;
  const seconds = Math.max(now, SHORTEST_WINDOW_SECONDS);
  const rows = series.map(({ read }) => history.map(read));
  const peak = Math.max(...rows.flat());
  const place = (value, index) => [1 - (now - history[index].time) / seconds, 1 - value / (peak || 1)];
  const lines = series.map(({ tone }, i) => drawSeries(rows[i].map(place), tone));
  const figures = series.map(({ unit }, i) =>
    element("span", "", element("strong", "", format(rows[i].at(-1))), element("span", "faint", ` ${unit}`)));
  const extent = seconds < 120 ? `${Math.round(seconds)} s` : `${Math.round(seconds / 60)} min`;
  return element("div", "card chart",
    element("h3", "faint", title),
    element("div", "heading", ...figures),
    drawing("svg", { viewBox: "0 0 1 1", preserveAspectRatio: "none", "aria-hidden": true }, ...lines),
    element("div", "row faint axis", `last ${extent}`, element("span", "end", `peak ${format(peak)}`)));
}

function showCharts(history) {
  byId("charts").replaceChildren(...(history.length ? CHARTS.map((chart) => drawChart(chart, history)) : []));
}
