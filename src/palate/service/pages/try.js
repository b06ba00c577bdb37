import { byId, call, complain, make, nameOf, worded } from "./common.js";

const rows = new Map();
let model, user, card, answered, queue = Promise.resolve();

// One step at a time, so that quick keys answer successive cards.
const step = (work) => (queue = queue.then(work).then(() => complain(), complain));

function reason({ reason: why }) {
  if (!why) return "Liked by many";
  return why.text[0].toUpperCase() + why.text.slice(1);
}

function draw(items) {
  const [low, high] = model.objective === "like" ? [0, 1] : [model.scale.low, model.scale.high];
  const across = (value) => 100 * Math.min(1, Math.max(0, (value - low) / (high - low)));
  const tops = new Map([...rows.values()].map((row) => [row, row.offsetTop]));
  const shown = items.map((entry) => {
    const row = rows.get(entry.item) ?? make("li", "", make("b", ""), make("span", "score"), make("div", "track", make("i", "band"), make("i", "mark")), make("small", "quiet"));
    const [name, score, track, why] = row.children;
    name.textContent = nameOf(entry);
    score.textContent = `${worded(model.objective, entry.mean)} ± ${worded(model.objective, entry.std)}`;
    why.textContent = reason(entry);
    const [from, to] = [across(entry.mean - entry.std), across(entry.mean + entry.std)];
    Object.assign(track.firstChild.style, { left: `${from}%`, width: `${to - from}%` });
    track.lastChild.style.left = `${across(entry.mean)}%`;
    return [entry.item, row];
  });
  rows.clear();
  shown.forEach(([item, row]) => rows.set(item, row));
  byId("top").replaceChildren(...rows.values());
  if (matchMedia("(prefers-reduced-motion)").matches) return;
  for (const row of rows.values()) {
    const start = tops.has(row) ? { transform: `translateY(${tops.get(row) - row.offsetTop}px)` } : { opacity: 0 };
    row.animate([start, { transform: "none", opacity: 1 }], { duration: 350, easing: "ease-out" });
  }
}

async function refresh() {
  const { items } = await call("/v1/recommend", { user, k: 10, preview: true, explain: true });
  card = items[0];
  byId("title").textContent = card ? nameOf(card) : "Nothing is left to rate";
  byId("count").textContent = `Answers so far: ${answered.length}`;
  draw(items);
}

const answer = (said) => () => step(async () => {
  if (!card) return;
  await call("/v1/feedback", { user, item: card.item, ...said });
  answered.push(card.item);
  await refresh();
});

function restart() {
  [user, answered] = [`try-${crypto.getRandomValues(new Uint32Array(2)).join("")}`, []];
  return refresh();
}

step(async () => {
  model = await call("/v1/status");
  if (model.kind !== "recommender") throw new Error("This service is a bandit; see the dashboard.");
  const { values, low, high } = model.scale;
  const bottom = high === 5 ? 1 : low;
  const choices = values === "ratings"
    ? [0, 1, 2, 3, 4].map((n) => +(bottom + (n * (high - bottom)) / 4).toFixed(1)).map((value, n) => [`${n + 1}`, high === 5 ? `${value} ★` : `${value}`, { value }])
    : [["n", "No", { skipped: true }], ["y", "Like", { event: "purchase" }]];
  const keys = { s: byId("skip"), u: byId("undo") };
  for (const [key, label, said] of choices) {
    keys[key] = make("button", "", label, ...(label.startsWith(key) ? [] : [make("kbd", "", key.toUpperCase())]));
    keys[key].onclick = answer(said);
    byId("answers").append(keys[key]);
  }
  byId("skip").onclick = answer({ skipped: true });
  byId("again").onclick = () => step(restart);
  byId("undo").onclick = () => step(async () => {
    if (answered.length) await call("/v1/retract", { user, item: answered.pop() });
    await refresh();
  });
  onkeydown = (press) => press.ctrlKey || press.metaKey || press.altKey || keys[press.key.toLowerCase()]?.click();
  byId("legend").textContent = `${model.objective === "like" ? "The chance that you like each" : "Your expected rating"}; the band is one standard deviation each way.`;
  await restart();
});
