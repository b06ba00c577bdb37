import { call } from "./api.js";
import { belief, byId, complain, figure, make, nameOf, track } from "./dom.js";
import { LIKED, UNWANTED, Visitor } from "./visitor.js";

const SETTLING = 450; // ms after the card changes, in which a click was meant for the one before
const keys = { n: byId("unwanted"), s: byId("unseen"), u: byId("undo") };
let model, choices, visitor, card, found = [], isBusy = false, isCurrent = false, changedAt = 0, lookups = 0;

// Whole numbers where they are few, and otherwise five round steps.
function choicesOf({ values, low, high }) {
  if (values !== "ratings") return [[LIKED, "Like"]];
  const [first, last] = [Math.ceil(low), Math.floor(high)];
  const from = low === 1 ? 0 : low;
  const steps = last - first >= 2 && last - first <= 10
    ? Array.from({ length: last - first + 1 }, (_, n) => first + n)
    : [0, 1, 2, 3, 4].map((n) => Math.min(high, Math.max(low, +(from + (n * (high - from)) / 4).toPrecision(2))));
  return steps.map((value) => [String(value), figure(value) + (high === 5 && low >= 0 ? "★" : "")]);
}

// One thing at a time. What is pressed meanwhile is dropped, since it was meant for what was shown.
async function act(change) {
  if (isBusy) return;
  setBusy(true);
  try {
    if (change) {
      visitor.recall();
      await change();
      visitor.save();
      isCurrent = false;
    }
    await refresh();
    complain();
  } catch (error) {
    complain(error, () => act(isCurrent ? change : undefined));
  }
  setBusy(false);
}

function setBusy(busy) {
  byId("page").ariaBusy = isBusy = busy;
  for (const button of byId("card").querySelectorAll("button")) button.disabled = !card || !isCurrent;
  byId("undo").disabled = !visitor?.own.steps.length;
  for (const select of document.querySelectorAll("select")) select.value = visitor.answers.get(select.name)?.answer ?? "";
}

async function refresh() {
  if (!visitor) await begin();
  const focused = document.activeElement.closest(".items")?.id;
  const [next, top] = await Promise.all([visitor.card(), visitor.ask({ k: 10, preview: true, explain: true }), visitor.readAnswers()]);
  drawCard(next);
  drawTop(top.items);
  byId("count").textContent = `Your answers: ${visitor.answers.size}`;
  byId("answers").replaceChildren(...[...visitor.answers.values()].reverse().map((entry) => row(entry)));
  drawFound();
  if (focused) byId(focused).querySelector(".name")?.focus({ preventScroll: true });
  isCurrent = true;
}

async function begin() {
  model = await call("/v1/status");
  choices = choicesOf(model.scale);
  visitor = new Visitor(model.scale.values === "ratings");
  byId("choices").replaceChildren(...choices.map(([answer, label], place) => {
    const key = answer === LIKED ? "y" : choices.every(([own]) => /^(\d|10)$/.test(own)) && choices.length < 11 ? answer.at(-1) : String(place + 1);
    keys[key] = make("button", { title: `Key: ${key}`, onclick: onCard((item) => visitor.answer(item, answer)) }, label);
    return keys[key];
  }));
  byId("legend").textContent = `${model.objective === "like" ? "The chance that you like each" : "Your expected rating"}. The band is one standard deviation each way.`;
}

const unhurried = (work) => (click) => (click.detail === 0 || performance.now() - changedAt > SETTLING) && work();

// Trying again is for the same item, whatever is shown by then.
function onCard(change) {
  return unhurried(() => {
    const { item } = card;
    act(() => change(item));
  });
}

function drawCard(next) {
  if (next?.item !== card?.item) animate(byId("face"), { opacity: 0 });
  [card, changedAt] = [next, performance.now()];
  const isWorthShowing = ([, value]) => value !== card.title && !(Array.isArray(value) && typeof value[0] === "number");
  const attributes = Object.entries(card?.attributes ?? {}).filter(isWorthShowing).map(([name, value]) => `${name}: ${[value].flat().join(", ")}`);
  byId("title").title = byId("title").textContent = card ? nameOf(card) : "Nothing is left to rate";
  byId("attributes").title = byId("attributes").textContent = attributes.join(" · ");
}

function animate(node, start) {
  if (!matchMedia("(prefers-reduced-motion)").matches) node.animate([start, { transform: "none", opacity: 1 }], { duration: SETTLING, easing: "ease-out" });
}

function row(entry, ...details) {
  const given = visitor.answers.get(entry.item)?.answer;
  const options = new Map([["", given ? "No answer" : "Rate…"], ...choices.toReversed(), [UNWANTED, "Not for me"]]);
  if (given && !options.has(given)) options.set(given, given);
  const select = make("select", { name: entry.item, ariaLabel: `Your answer for ${nameOf(entry)}` }, ...[...options].map(([value, label]) => new Option(label, value, false, value === given)));
  // On a closed list, an arrow would answer at once.
  select.onkeydown = (press) => {
    if (!press.key.startsWith("Arrow") || select.matches(":open")) return;
    press.preventDefault();
    select.showPicker();
  };
  select.onchange = () => {
    const { value } = select;
    act(() => visitor.answer(entry.item, value));
  };
  const open = () => act(() => {
    visitor.own.card = entry.item;
    scrollTo({ top: 0 });
  });
  return make("li", { item: entry.item }, make("button", { className: "link name", title: "Show it on the card", onclick: open }, nameOf(entry)), select, ...details);
}

const sentence = (text) => text[0].toUpperCase() + text.slice(1);

function drawTop(items) {
  const tops = new Map([...byId("top").children].map((old) => [old.item, old.offsetTop]));
  const highest = Math.max(...items.map(({ mean, std }) => mean + std));
  const ends = model.objective === "like" ? [0, highest > 0.1 ? 1 : 0.1] : [model.scale.low, model.scale.high];
  byId("top").replaceChildren(...items.map((entry) => row(
    entry,
    make("div", "meter", track(entry.mean, entry.mean - entry.std, entry.mean + entry.std, ...ends), make("span", "score", belief(model.objective, entry))),
    make("small", "quiet", entry.reason?.effect > 0 ? sentence(entry.reason.text) : "Liked by many"),
  )));
  for (const one of byId("top").children) animate(one, tops.has(one.item) ? { transform: `translateY(${tops.get(one.item) - one.offsetTop}px)` } : { opacity: 0 });
}

function drawFound() {
  byId("found").replaceChildren(...found.map((entry) => row(entry, entry.reason ? make("small", "quiet", sentence(entry.reason)) : null)));
}

async function lookUp(route, body, note) {
  const turn = ++lookups;
  try {
    const { items } = body ? await call(route, { ...body, k: 6 }) : { items: [] };
    if (turn !== lookups || !visitor) return;
    found = items;
    byId("found-note").textContent = body && !items.length ? "Nothing was found." : note;
    drawFound();
  } catch (error) {
    complain(error, () => act().then(() => lookUp(route, body, note)));
  }
}

byId("search").oninput = ({ target: { value: query } }) => lookUp("/v1/search", query.trim() && { query }, "");
byId("more").onclick = () => {
  byId("search").value = "";
  lookUp("/v1/similar", { item: card.item }, `More like ${nameOf(card)}`);
};
byId("unwanted").onclick = onCard((item) => visitor.answer(item, UNWANTED));
byId("unseen").onclick = onCard((item) => visitor.hasNotSeen(item));
byId("undo").onclick = unhurried(() => act(() => visitor.undo()));
byId("again").onclick = unhurried(() => act(visitor && (() => visitor.startAgain())));
onkeydown = (press) => {
  const isPlain = !(press.ctrlKey || press.metaKey || press.altKey || press.repeat || press.target.matches("input, select"));
  if (isPlain) keys[press.key.toLowerCase()]?.click();
};
act();
