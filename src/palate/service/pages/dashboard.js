import { byId, call, complain, make, nameOf, worded } from "./common.js";

const short = (value) => (value == null || Number.isNaN(value) ? "–" : (+value.toPrecision(3)).toLocaleString());
const clock = (time) => new Date(1000 * time).toLocaleTimeString([], { hour: "2-digit", minute: "2-digit" });

function chart(title, buckets, measure) {
  const values = buckets.map(measure).map((value) => (Number.isFinite(value) ? value : 0));
  const [low, high] = [Math.min(0, ...values), Math.max(0, ...values)];
  const bars = values.map((value, at) => {
    const bar = Object.assign(make("i", ""), { title: `${clock(buckets[at].time)}: ${short(value)}` });
    bar.style.height = `${(100 * (value - low)) / (high - low || 1)}%`;
    return bar;
  });
  const axis = make("div", "axis quiet", make("span", "", clock(buckets[0].time)), make("span", "", `peak ${short(high)}`), make("span", "", "now"));
  return make("section", "panel", make("h2", "", title), make("div", "bars", ...bars), axis);
}

async function refresh() {
  const status = await call("/v1/status");
  const { buckets, latency_ms: latency } = status;
  const total = (name) => buckets.reduce((sum, bucket) => sum + (bucket[name] ?? 0), 0);
  const reward = status.kind === "bandit" ? "Reward" : "Likes";
  const tiles = {
    "Model version": status.version,
    Decisions: total("decisions").toLocaleString(),
    [`${reward} a decision`]: short(total("reward") / total("decisions")),
    "Exploring, % of slots": short((100 * total("explored")) / total("slots")),
    "Latency p50 / p99, ms": `${short(latency.p50)} / ${short(latency.p99)}`,
    "Events stored": status.events.toLocaleString(),
  };
  byId("tiles").replaceChildren(...Object.entries(tiles).map(([name, value]) => make("div", "panel", make("span", "quiet", name), make("b", "", value))));
  byId("charts").replaceChildren(
    chart(`${reward} a decision`, buckets, (b) => b.reward / b.decisions),
    chart("Decisions a second", buckets, (b) => b.decisions / status.bucket_seconds),
    chart("Exploring, % of slots", buckets, (b) => (100 * b.explored) / b.slots),
  );
  byId("new").hidden = status.kind === "bandit";
  if (status.kind === "bandit") return;
  byId("new-note").textContent = `Still learning: ${status.new_count}. Those with most answers come first.`;
  byId("new-rows").replaceChildren(...status.new_items.map((entry) => {
    const cells = [nameOf(entry), entry.answers, `${worded(status.objective, entry.mean)} ± ${worded(status.objective, entry.std)}`];
    return make("tr", "", ...cells.map((cell) => make("td", "", cell)));
  }));
}

const poll = () => refresh().then(() => complain(), complain).then(() => setTimeout(poll, 3000));
poll();
