// The dashboard's charts. Plotly reads markup in labels, so no user's text goes into one.
const style = getComputedStyle(document.documentElement);
const COLOURS = Object.fromEntries(["policy", "random", "failed", "refused"].map((name) => [name, style.getPropertyValue(`--${name}`)]));

// Plotly shows a time as it is written, so shift it to the reader's zone. Days are the store's, in UTC.
function timeIn(report) {
  return (seconds) => {
    const offset = report.window === "month" ? 0 : 60 * new Date(1000 * seconds).getTimezoneOffset();
    return new Date(1000 * (seconds - offset)).toISOString().slice(0, 19);
  };
}

function draw(id, report, traces, yaxis) {
  const at = timeIn(report);
  const [first, last] = [report.periods[0].start, report.periods.at(-1).start];
  const axis = { gridcolor: "#8882", zerolinecolor: "#8888", fixedrange: true, automargin: true };
  const tickformat = report.window === "month" ? "%e %b" : "%H:%M";
  Plotly.react(id, traces, {
    margin: { l: 10, r: 14, t: 10, b: 10 },
    font: { family: "system-ui, sans-serif", size: 13, color: getComputedStyle(document.body).color },
    paper_bgcolor: "transparent",
    plot_bgcolor: "transparent",
    hovermode: "x",
    barmode: "stack",
    showlegend: false, // the page has its own, which wraps
    xaxis: { ...axis, type: "date", tickformat, hoverformat: tickformat, nticks: Math.round(document.getElementById(id).clientWidth / 55), range: [at(first - report.seconds), at(last + report.seconds)] },
    yaxis: { ...axis, rangemode: "tozero", exponentformat: "none", ...yaxis },
  }, { responsive: true, displayModeBar: false });
}

// A band has a shape for each run of points, so that it is not drawn across a gap.
function withBand(name, points, colour, options) {
  const runs = [[]];
  for (const point of points) point.high == null ? runs.push([]) : runs.at(-1).push(point);
  const outline = runs.flatMap((run) => [...run.map(({ x, high }) => [x, high]), ...run.toReversed().map(({ x, low }) => [x, low]), [null, null]]);
  const band = { x: outline.map(([x]) => x), y: outline.map(([, y]) => y), mode: "lines", fill: "toself", fillcolor: `${colour}26`, line: { color: `${colour}40`, width: 1 }, hoverinfo: "skip" };
  return [band, { name, x: points.map(({ x }) => x), y: points.map(({ reward }) => reward), marker: { color: colour, size: 6 }, yhoverformat: ".3~g", ...options }];
}

export function drawCharts(report, unit) {
  const { periods, seconds } = report;
  const at = timeIn(report);
  const x = periods.map(({ start }) => at(start));
  const own = periods.map(({ policy }, place) => ({ x: x[place], ...policy }));
  // Each step of the control spans the periods of it that had traffic.
  const control = report.control.flatMap((step) => {
    const busy = periods.filter(({ start, decisions }) => decisions && step.start <= start && start < step.end);
    return busy.length ? [{ ...step, x: at(busy[0].start - seconds / 2) }, { ...step, x: at(busy.at(-1).start + seconds / 2) }, { x: null }] : [];
  });
  // A point with a few decisions has a band that would flatten all the rest.
  const values = [0, report.low, report.high, ...[...own, ...control].map(({ reward }) => reward)].filter((value) => value != null);
  const [least, most] = [Math.min(...values), Math.max(...values)];
  const room = 0.3 * (most - least) || 1;
  draw("reward-chart", report, [
    ...withBand("Random share", control, COLOURS.random, { mode: "lines", line: { dash: "dash" } }),
    ...withBand("Policy", own, COLOURS.policy, { mode: "lines+markers" }),
  ], { title: { text: unit }, range: [least < 0 ? least - room : -room / 10, most + room] });

  const bars = (name, field, color) => ({ name, type: "bar", x, y: periods.map((period) => period[field]), marker: { color } });
  const tallest = Math.max(5, ...periods.map(({ decisions, failed, refused }) => decisions + failed + refused));
  draw("traffic-chart", report, [bars("Decisions", "decisions", COLOURS.policy), bars("Failed", "failed", COLOURS.failed), bars("Refused", "refused", COLOURS.refused)],
    { title: { text: `each ${{ hour: "minute", day: "hour", month: "day" }[report.window]}` }, range: [0, 1.05 * tallest] });
  draw("exploring-chart", report, [{ name: "", x, y: periods.map(({ exploring }) => exploring), mode: "lines+markers", marker: { color: COLOURS.policy, size: 6 } }],
    { title: { text: "share of slots" }, tickformat: ".0%", hoverformat: ".1%", range: [-0.03, 1.05] });
}
